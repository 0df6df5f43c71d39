"""The collector role: reads the jobs of each cluster, and publishes their snapshots."""
