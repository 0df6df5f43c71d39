"""Exports, reviews and recommends resource plans and scheduled plans."""
