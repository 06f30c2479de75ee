"""What the REST routes and the dashboard share: who is asking, what they may see, and lookups."""
