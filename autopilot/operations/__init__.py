"""The operations that users request. The CLI and the HTTP API both call them."""
