"""Built-in targets by name, in their own memory mode or in another of Arm's."""

from contextlib import suppress

from msgspec.structs import replace

from farm.spec.errors import UsageError
from farm.spec.target import OwnTarget, Target
from farm.spelling import unknown
from farm.targets.builtin import BUILTIN_TARGETS
from farm.targets.named import NamedTarget
from farm.targets.vela_config import in_memory_mode, vela_target


def named_target(name: str, memory_mode: str | None = None) -> NamedTarget:
    """The built-in target of this name, in any letter case.

    In another memory mode than its own it is named `NAME+MODE`, which is accepted here too.
    """
    board, joined, suffix = name.lower().partition("+")
    if board not in BUILTIN_TARGETS:
        raise UsageError(unknown("target", name.partition("+")[0], BUILTIN_TARGETS))
    if joined and memory_mode is not None and memory_mode.lower() != suffix:
        raise UsageError(f"{name} has a memory mode already, so it cannot have {memory_mode} too.")
    named, mode = BUILTIN_TARGETS[board], suffix if joined else memory_mode
    if mode is None:
        return named
    try:
        target = in_memory_mode(named.target, mode)
    except UsageError as error:
        raise UsageError(f"{board} cannot have the memory mode {mode!r}. {error}") from None
    if target == named.target:
        return named
    description = f"{named.description}, in the memory mode {mode.lower()}"
    return replace(named, name=f"{board}+{mode.lower()}", target=target, description=description)


def target_of_file(own: OwnTarget, memory_mode: str | None = None) -> NamedTarget:
    """The target that a compiled file names, under a built-in name if it has one."""
    if own.sections:
        system, mode = own.sections[0], memory_mode or own.sections[1]
        with suppress(UsageError):  # another release of Vela has other sections
            exact, usual = vela_target(own.accelerator, (), system, mode), named_target(own.accelerator, mode)
            return usual if usual.target == exact.target else exact
    return named_target(own.accelerator, memory_mode or own.memory_mode)


def builtin_target(name: str) -> Target:
    return named_target(name).target
