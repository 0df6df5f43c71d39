"""`autopilot simulate`: reads traffic and a job model, compares autoscalers, writes a report."""
