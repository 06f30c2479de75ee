"""The commands that run the engine on this machine, with no server."""
