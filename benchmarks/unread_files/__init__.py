"""What files that a script never reads add to its check."""
