"""The Python API. Each group of operations has its own module; the command line adds no logic to them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from farm.api.building import Building
from farm.api.control import Control
from farm.api.drop_in import DropIn
from farm.api.evaluating import Evaluating
from farm.api.measuring import Measuring
from farm.api.reporting import Reporting
from farm.api.sweeping import Sweeping
from farm.api.upkeep import Upkeep

if TYPE_CHECKING:
    from flask import Flask


class Farm(
    Building,
    Control,
    DropIn,
    Evaluating,
    Measuring,
    Reporting,
    Sweeping,
    Upkeep,
):
    """A store, and the means to run jobs for it: a broker's workers, or else a local pool.

    with Farm() as farm:
        [result] = farm.tune("kws.tflite", "ethos-u55-128", sram="12KiB", output="output")
    """

    def web_app(self, allow_hosts: Iterable[str] = ()) -> "Flask":
        """The read-only pages as a WSGI application, which answers to loopback and to `allow_hosts`."""
        from farm.web.app import create_app
        from farm.web.library import Library

        return create_app(
            Library(self.settings.db, ""), [allow_hosts] if isinstance(allow_hosts, str) else allow_hosts
        )

    def serve(self, host: str = "127.0.0.1", port: int = 8000, *, allow_hosts: Iterable[str] = ()) -> None:
        """Serve those pages until interrupted."""
        from farm.web.server import listen, names_of

        named = [allow_hosts] if isinstance(allow_hosts, str) else allow_hosts
        listen(self.web_app([*named, *names_of(host)]), host, port)
