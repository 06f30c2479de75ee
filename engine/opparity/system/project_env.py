"""What an operator gives one project's runs in place of this process's own."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opparity.errors import SetupError
from opparity.system.installation import Installation

PROJECT_RUNTIME = "project"


@dataclass(frozen=True)
class ProjectEnvironment:
    """`python` runs every side that names no runtime. `data` becomes OPPARITY_DATA."""

    python: str | None = None
    data: Path | None = None

    def describe(self, installation: Installation, is_protected: bool) -> dict[str, Any]:
        """For a report's environment."""
        said: dict[str, Any] = {}
        if self.python is not None:
            said |= {"python": installation.python_version, "interpreter": installation.python}
        if self.data is not None:
            said["data_read_only"] = is_protected
        return said

    def data_folders(self) -> list[str]:
        """The data folder, and those that it links to directly."""
        if self.data is None:
            return []
        try:
            with os.scandir(self.data) as entries:
                linked = sorted(e.path for e in entries if e.is_symlink() and e.is_dir())
        except OSError as error:
            raise SetupError(
                f"The project's data folder {self.data} cannot be read: {error.strerror}. Put it "
                "on every worker, or change the project's `data`."
            ) from None
        return [str(self.data), *linked]
