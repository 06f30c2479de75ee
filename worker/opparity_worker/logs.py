"""Sets up logging for every process of the service, with secrets masked."""

import json
import logging
import re
from datetime import datetime, timezone
from urllib.parse import unquote

from pydantic import SecretStr

from opparity_db.settings import Settings

_OUR_LOGGERS = ("opparity_api", "opparity_db", "opparity_worker")
# A message about a job begins with this, on whichever thread it is written.
_ABOUT_A_JOB = re.compile(r"Job (\d+)\b")
_CREDENTIALS = re.compile(r"(?<=://)[^\s/]+(?=@)")
_GENERATED_SECRET = re.compile(r"\bopp_[0-9a-f]{48}|\bwhsec_[A-Za-z0-9+/=]+")
_PASSWORD = re.compile(r"://[^/:]*:(.+)@|password=([^&]+)")
# Masking a shorter one would garble ordinary words.
_SHORTEST_SECRET = 8


def start_logging(level: int = logging.INFO, settings: Settings | None = None) -> None:
    """Logs opparity's own messages from `level` up, and those of libraries from warnings up."""
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormat(settings))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    for name in _OUR_LOGGERS:
        logging.getLogger(name).setLevel(level)


class LogFormat(logging.Formatter):
    """Formats a record as text or JSON, and masks any secret that a library's error quotes."""

    def __init__(self, settings: Settings | None) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self._is_json = settings is not None and settings.log_format == "json"
        self._secrets = [] if settings is None else _secrets_in(settings)

    def format(self, record: logging.LogRecord) -> str:
        if not self._is_json:
            return self._masked(super().format(record))
        time = datetime.fromtimestamp(record.created, timezone.utc)
        message = self._masked(record.getMessage())
        entry: dict[str, object] = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        if about := _ABOUT_A_JOB.match(message):
            entry["job"] = int(about[1])
        if record.exc_info:
            entry["exception"] = self._masked(self.formatException(record.exc_info))
        return json.dumps(entry)

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return _GENERATED_SECRET.sub("***", _CREDENTIALS.sub("***", text))


def _secrets_in(settings: Settings) -> list[str]:
    found: set[str] = set()
    for name, value in settings:
        if isinstance(value, SecretStr):
            found.add(value.get_secret_value().strip())
        elif name.endswith("_url") and value and (match := _PASSWORD.search(value)):
            found |= {password := match[1] or match[2], unquote(password)}
    return sorted((each for each in found if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)
