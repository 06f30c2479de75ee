"""The engine's side of the runner: starts runner processes, sends tasks and reads results."""
