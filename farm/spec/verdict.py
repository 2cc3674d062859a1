"""What checking a compiled file against its source model found."""

from msgspec import Struct

from farm.spec.build import Check
from farm.spec.target import Target


class VerifyOptions(Struct, frozen=True, omit_defaults=True):
    accelerator: str | None = None  # the part that the file is meant for; None trusts the file
    random_inputs: int = 2  # three extreme inputs follow them; the user's samples replace both
    seed: int = 0


class Difference(Struct, frozen=True):
    """An operator of the source model whose result is not the reference's."""

    index: int
    operator: str  # TFLite's name, such as "CONV_2D"
    name: str  # of its output tensor
    sample: int  # which input showed it, from 0
    error: float | None  # the largest, in quantisation steps; None if nothing resembles the tensor


class Finding(Struct, frozen=True):
    """What one check said of a compiled file, and what it took for granted.

    A failure withholds the file only if the store built it from that `model` and for that `accelerator`.
    """

    file: str  # its SHA-256
    name: str  # of the check, such as "hazards"
    check: Check
    model: str | None = None  # None where the check does not depend on it
    accelerator: str | None = None
    inputs: str = ""  # names the values that the file ran on
    target: Target | None = None  # a failure on a device holds only for its target


class Verdict(Struct, frozen=True):
    hazards: Check
    reference: Check
    samples: int = 0  # how many inputs were run
    layers: int = 0  # tensors that the source model computes
    layers_compared: int = 0  # those that the file computes too; the rest are fused away
    layer_error: float = 0  # the largest that one layer adds, in quantisation steps
    output_error: float = 0  # the largest at the outputs, where the layers' errors have added up
    first_difference: Difference | None = None

    @property
    def failed(self) -> bool:
        return "fail" in (self.hazards.result, self.reference.result)

    @property
    def passed(self) -> bool:
        """Whether both checks passed. Neither this nor `failed` holds when one was skipped."""
        return self.hazards.result == self.reference.result == "pass"
