"""Where the farm is, and what one job may use. Arguments outrank FARM_* variables."""

import os
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from farm.spec.errors import UsageError
from farm.targets import parse_size

Seconds = Annotated[float, Meta(gt=0, le=10**7)]


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    db: str
    broker: str | None = None
    concurrency: Annotated[int, Meta(ge=1, le=1024)] | None = None  # None is one job a core
    job_timeout: Seconds = 900.0
    job_memory: Annotated[int, Meta(ge=1)] = 8 * 2**30
    lease: Seconds = 15.0  # how long a silent worker keeps its jobs
    patience: Seconds = 60.0  # how long a client waits with no worker or no database

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        values = {
            name: value for name in cls.__struct_fields__ if (value := os.getenv(f"FARM_{name.upper()}"))
        }
        values |= {name: value for name, value in given.items() if value is not None}
        settings: dict[str, Any] = values | {"db": str(values.get("db") or _default_db())}
        if "job_memory" in values:
            settings["job_memory"] = parse_size(values["job_memory"])
        try:
            return msgspec.convert(settings, cls, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"A setting (a flag or a FARM_ variable) is wrong: {error}.") from None

    @property
    def slots(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.concurrency or cores or 1

    def __repr__(self) -> str:
        return "Settings(...)"  # the URLs may hold passwords


def _default_db() -> os.PathLike[str]:
    from platformdirs import user_data_path

    return user_data_path("npu-farm", appauthor=False) / "farm.db"
