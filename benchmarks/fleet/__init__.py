"""Agent throughput, memory and latency on a simulated fleet, over real Kafka and Redis."""
