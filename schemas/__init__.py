"""Data models and units that every other package uses. No I/O beyond reading secrets."""
