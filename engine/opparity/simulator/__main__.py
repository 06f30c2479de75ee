"""Builds the simulator for a CUDA program that has nothing to do with Paddle.

    python -m opparity.simulator runtime FOLDER CUDA_INCLUDE   prints the runtime library's path
    python -m opparity.simulator kernel FOLDER NAME < PTX      serves as $OPPARITY_SIM_COMPILER

Both keep what they compile in FOLDER.
"""

import argparse
import sys
from pathlib import Path

from opparity.simulator.ptx import Unsupported
from opparity.simulator.standalone import CompilerError, build_kernel, build_runtime

# As in opparity_sim.h.
COMPILED, UNSUPPORTED, FAILED = range(3)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["runtime", "kernel"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("argument")
    given = parser.parse_args()
    try:
        if given.what == "runtime":
            print(build_runtime(given.folder, Path(given.argument)))
        else:
            print(build_kernel(given.folder, sys.stdin.read(), given.argument))
    except Unsupported as error:
        print(error.name)
        return UNSUPPORTED
    except CompilerError as error:
        print(error, file=sys.stderr)
        print("the C++ compiler failed")
        return FAILED
    return COMPILED


if __name__ == "__main__":
    sys.exit(main())
