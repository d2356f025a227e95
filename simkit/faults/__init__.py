"""The faults that a scenario can ask for."""

from simkit.faults.kinds import ALL, Fault

__all__ = ["ALL", "Fault"]
