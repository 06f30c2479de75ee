"""The Python and the data folder that an operator can set for one project's jobs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opparity.errors import SetupError
from opparity.system.installation import Installation

PROJECT_RUNTIME = "project"


@dataclass(frozen=True)
class ProjectEnvironment:
    """What a project's runs use in place of the worker's own Python and data.

    `python` runs every side that names no runtime. `data` becomes OPPARITY_DATA.
    """

    python: str | None = None
    data: Path | None = None

    def describe(self, installation: Installation, is_protected: bool) -> dict[str, Any]:
        """The entries that it adds to a report's environment."""
        entries: dict[str, Any] = {}
        if self.python is not None:
            entries |= {"python": installation.python_version, "interpreter": installation.python}
        if self.data is not None:
            entries["data_read_only"] = is_protected
        return entries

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
