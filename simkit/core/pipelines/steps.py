"""A step of a pipeline, and the decisions about it."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from simkit.ports.commands import Command

# As a shell and the `timeout` program report them.
TIMED_OUT = 124
NOT_STARTED = 127


class PipelineError(Exception):
    """A run cannot go on. `exit_code` becomes the run's, and is never 0."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code or 1


@dataclass(frozen=True)
class PipelineStep:
    label: str
    argv: tuple[str, ...]
    _: KW_ONLY
    # Run only if the earlier step of this label ran and gave one of `only_if_codes`.
    only_if: str | None = None
    only_if_codes: tuple[int, ...] = (0,)
    allow_failure: bool = False
    capture: bool = False
    timeout_s: float = 3600.0
    cwd: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    # More variables, whose values are masked wherever the run's output shows them.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    inherit_env: bool = True

    def __post_init__(self) -> None:
        if not self.label:
            raise ValueError("a step needs a label")
        if isinstance(self.argv, str) or not self.argv:
            raise ValueError(f"step {self.label}: argv must list a program and its arguments")
        if not 0 < self.timeout_s < math.inf:
            raise ValueError(f"step {self.label}: timeout_s must be a positive number")
        object.__setattr__(self, "argv", tuple(map(str, self.argv)))

    @property
    def command(self) -> Command:
        env = {**self.env, **self.secrets}
        return Command(self.argv, self.label, env, self.inherit_env, self.cwd)

    def is_due(self, exit_codes: Mapping[str, int]) -> bool:
        return self.only_if is None or exit_codes.get(self.only_if) in self.only_if_codes

    def failure(self, exit_code: int, *, timed_out: bool) -> PipelineError | None:
        """The error that ends the run, if this outcome does."""
        if exit_code == 0 or self.allow_failure:
            return None
        how = f"took more than {self.timeout_s:g} s" if timed_out else f"exited with {exit_code}"
        return PipelineError(f"step {self.label} {how}", exit_code)


def check_lists(settings: object, *names: str) -> None:
    """One string in the place of a list would be taken letter by letter."""
    for name in names:
        if isinstance(getattr(settings, name), str):
            raise ValueError(f"{name} must be a list of arguments, not one string")


def check_order(steps: Sequence[PipelineStep], earlier: Collection[str] = ()) -> None:
    """A misspelt `only_if` would otherwise skip its step without a word."""
    labels: set[str] = set()
    for step in steps:
        if step.label in labels:
            raise ValueError(f"two steps have the label {step.label!r}")
        if step.only_if is not None and step.only_if not in labels and step.only_if not in earlier:
            raise ValueError(f"step {step.label}: only_if names {step.only_if!r}, no earlier step")
        labels.add(step.label)
