"""The limit and gate stages: what a proposal may change, and whether it may be issued now."""
