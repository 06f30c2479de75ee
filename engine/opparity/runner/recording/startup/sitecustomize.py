"""Starts recording in a Python that need not have opparity installed.

Where it is installed, `opparity_record.pth` does the same for a command that sets its own
PYTHONPATH. Any version of Python may read this file.
"""

import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start() -> None:
    if "opparity" not in sys.modules:
        # By its path, so that the packages beside it stay out of sight.
        file = os.path.normpath(os.path.join(_HERE, "../../../__init__.py"))
        spec = importlib.util.spec_from_file_location("opparity", file)
        assert spec is not None
        assert spec.loader is not None
        sys.modules["opparity"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["opparity"])
    importlib.import_module("opparity.runner.recording.start").start()


if __name__ == "sitecustomize":
    sys.path[:] = [each for each in sys.path if each != _HERE]
    try:
        if "_OPPARITY_RECORD" in os.environ and sys.version_info >= (3, 10):
            _start()
    finally:
        # The one that this file hides. Python's `site` expects the ImportError if there is none.
        del sys.modules[__name__]
        __import__(__name__)
