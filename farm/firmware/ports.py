"""Which of the NPU's two ports the Ethos-U driver must use for each memory of a build."""

from typing import NamedTuple

from farm.spec.target import Port, Target


class Route(NamedTuple):
    """One of the driver's settings. Values 0 and 1 mean port 0, and values 2 and 3 mean port 1."""

    setting: str
    contents: str
    port: Port
    default: int  # the driver's own value

    @property
    def default_is_wrong(self) -> bool:
        return self.default >> 1 != self.port

    @property
    def value(self) -> int:
        return self.default ^ 2 if self.default_is_wrong else self.default


def routes(target: Target, has_fast_scratch: bool) -> list[Route]:
    """The defaults are those of the core driver's ethosu_config_u55.h, _u65.h and _u85.h."""
    always = [
        Route("NPU_QCONFIG", "command stream", target.const_port, 2),
        Route("NPU_REGIONCFG_0", "weights", target.const_port, 3),
        Route("NPU_REGIONCFG_1", "arena", target.arena_port, 2 if target.family == "u65" else 0),
    ]
    return always + [Route("NPU_REGIONCFG_2", "fast scratch", target.cache_port, 1)] * has_fast_scratch
