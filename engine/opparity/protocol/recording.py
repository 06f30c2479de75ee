"""What `opparity record` tells the processes of its command. It needs only the standard library."""

import json
from dataclasses import asdict, dataclass

# runner/recording/startup has this name too, since it cannot import this module yet.
SETTINGS_VARIABLE = "_OPPARITY_RECORD"


@dataclass(frozen=True)
class RecordSettings:
    """It reaches them as JSON in SETTINGS_VARIABLE.

    Attributes:
        launch: The launch's folder in the record.
        spool: Where sampled calls wait for the judge.
        calls: Each op of the manifest, with its `call` if it has one.
        folders: Where the manifest's modules are looked for first.
    """

    launch: str
    spool: str
    calls: dict[str, str | None]
    folders: list[str]

    def to_json(self) -> str:
        return json.dumps(asdict(self))
