"""The Python API. Each group of operations has its own module; the command line adds no logic to them."""

from farm.api.building import Building
from farm.api.checking import Checking
from farm.api.control import Control
from farm.api.exporting import Exporting
from farm.api.measuring import Measuring
from farm.api.reporting import Reporting
from farm.api.sweeping import Sweeping
from farm.api.upkeep import Upkeep


class Farm(
    Building,
    Checking,
    Control,
    Exporting,
    Measuring,
    Reporting,
    Sweeping,
    Upkeep,
):
    """A store, and the means to run jobs for it: a broker's workers, or else a local pool.

    with Farm() as farm:
        [result] = farm.tune("kws.tflite", "ethos-u55-128", sram="12KiB", output="output")
    """
