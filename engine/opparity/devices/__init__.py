"""The kinds of device that a check can run on.

To add one, write a module with a subclass of `Device`, and list it in `registry.py`. Code outside
this package asks a device what it can do, and never compares its name. The runner and the manifest
both import this package, so it needs only the standard library.
"""
