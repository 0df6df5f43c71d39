"""Rules that several proposers share, or that a proposer shares with a constraint."""
