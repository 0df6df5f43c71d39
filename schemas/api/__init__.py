"""Response models of the HTTP API and of `--json` output."""
