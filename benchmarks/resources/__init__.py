"""The cost of three jobs on Kubernetes, under Autopilot and under Apache's autoscaler."""
