"""How often `opparity bench` raises a false alarm, and how often it misses a slowdown."""
