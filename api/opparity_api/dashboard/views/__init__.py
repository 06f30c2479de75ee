"""Turns stored results into what the pages show. Nothing here has a route."""
