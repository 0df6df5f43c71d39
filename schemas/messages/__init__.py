"""Models of the Kafka messages. Their field names on the wire are a released format."""
