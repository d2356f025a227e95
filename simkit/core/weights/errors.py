"""How a weight update fails."""


class WeightUpdateError(Exception):
    """A version could not be staged or applied. `__cause__` is the first thing that went wrong."""


class CorruptWeights(WeightUpdateError):
    """The bytes are not the ones that were published. Reading them again may help."""


class LeaseLost(WeightUpdateError):
    """A lease has lapsed, or cannot be shown to last long enough. Stage the version again."""


class NoSource(WeightUpdateError):
    """This source does not have the version, and trying it again will not change that."""
