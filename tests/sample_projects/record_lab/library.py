"""The script's own build, which the tests put in `build`."""

from paddle.utils.cpp_extension import extension_utils

ops = extension_utils._import_module_from_library("record_ops", "build")
