"""`opparity demo`: a made-up history of commits, checked by a temporary service."""
