"""Loads the user's libraries and Python, and resolves the manifest's ops to callables.

Start at `operators.load_operators`. `libraries` loads this run's build, and `import_hooks` makes
the user's imports find it. Most of the rest guards against a pass that proves nothing: a stale
build, a wrapper that falls back (`wrappers`), or a reference that calls the op (`call_detection`).
"""
