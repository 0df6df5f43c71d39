"""One module per command or command group, each with an `app` that `cli.main` discovers.

Every module is imported at startup, so its slow imports are `lazy`.
"""
