"""Models of other autoscalers, based on their documentation and source code."""
