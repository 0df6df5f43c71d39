"""Models of the user-written YAML files: settings, plans and job models."""
