"""`make demo`: a real job's load rises fourfold and falls again, and Autopilot rescales it."""
