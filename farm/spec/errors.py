"""Failures whose message is meant for the user, and is shown without a traceback."""

NO_TARGET = "Name a target, as in: -t ethos-u55-128. List them with: farm targets"


class FarmError(Exception):
    """The message names the cause and what to do about it."""


class UsageError(FarmError):
    """The command line, a manifest or a setting is wrong."""


class ModelError(FarmError):
    """This model cannot be built. Trying again would give the same answer."""


class NoFitError(ModelError):
    """No build of this model is within the limits."""


class UnavailableError(FarmError):
    """The database, the broker or a worker cannot be reached. Trying again later may work."""


class DamagedBlobError(FarmError):
    """Stored bytes did not match their hash, and have been dropped."""


class DeviceError(FarmError):
    """A device or its runner did not run a model. That says nothing about the model's outputs."""
