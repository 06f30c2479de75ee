"""The service's settings, read from `OPPARITY_*` when a command starts."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from opparity.errors import SetupError
from opparity.system.home import default_home, make_private_folder, protect_home
from opparity.system.runtimes import parse_runtime_list


class Settings(BaseSettings):
    """docs/operating.md describes each one."""

    model_config = SettingsConfigDict(env_prefix="OPPARITY_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=default_home)
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False, pattern=r"^rediss?://")
    artifacts_url: str | None = Field(default=None, repr=False)
    artifact_days: float | None = Field(default=None, gt=0, le=36_500)
    log_format: Literal["text", "json"] = "text"
    admin_token: SecretStr | None = None
    secret_key: SecretStr | None = None
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s?#@]+$")
    lease_seconds: float = Field(default=30, ge=1, le=86_400)
    git_timeout_seconds: float = Field(default=600, gt=0)
    runtimes: str = ""
    max_body_mb: float = Field(default=8, gt=0, allow_inf_nan=False)
    max_webhook_mb: float = Field(default=25, gt=0, allow_inf_nan=False)
    max_queued_jobs: int = Field(default=1000, ge=1)
    max_requests_per_minute: int = Field(default=6000, ge=1)
    # docs/sandbox.md describes these.
    sandbox: Literal["on", "off"] = "on"
    sandbox_memory_mb: int | None = Field(default=None, ge=256)
    sandbox_disk_mb: int = Field(default=8192, ge=16, le=1 << 30)
    sandbox_processes: int = Field(default=4096, ge=32, le=1 << 22)
    sandbox_seconds: float = Field(default=21_600, gt=0)
    sandbox_paths: str = Field(default="", pattern=r"^(/[^:]*(:/[^:]*)*)?$")

    @field_validator("home")
    @classmethod
    def _make_absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("runtimes")
    @classmethod
    def _is_a_list_of_runtimes(cls, runtimes: str) -> str:
        parse_runtime_list(runtimes)
        return runtimes

    @property
    def named_runtimes(self) -> dict[str, str]:
        return parse_runtime_list(self.runtimes)

    def ensure_home(self) -> Path:
        try:
            make_private_folder(self.home)
        except OSError as error:
            raise SetupError(
                f"Cannot create {self.home}: {error.strerror}. "
                "Set OPPARITY_HOME to a folder that you can write to."
            ) from error
        protect_home(self.home)
        return self.home


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        # Pydantic's own text quotes the value, which may hold a password.
        faults = (
            f"OPPARITY_{str(e['loc'][0]).upper()}: {e['msg'].removeprefix('Value error, ')}."
            for e in error.errors()
        )
        raise SetupError(f"{' '.join(faults)} Correct it or unset it.") from None
