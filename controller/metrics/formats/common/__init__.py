"""Parsing code that several wire formats use."""
