"""Kafka clients, with their configuration, authentication and errors."""
