"""The control plane: requests, the store, the scheduler and the command line."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from farm.client import Farm

__all__ = ["Farm"]


def __getattr__(name: str) -> object:
    # Jobs and `farm --help` import this package too, and should not pay for SQLAlchemy.
    if name == "Farm":
        from farm.client import Farm

        return Farm
    raise AttributeError(f"module 'farm' has no attribute {name!r}")
