"""Everything that is stored in Redis. scripts.lua lists the keys."""
