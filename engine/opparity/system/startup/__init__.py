"""What each Python process does before it runs the user's code."""
