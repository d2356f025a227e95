"""In-memory stand-ins for vendors, and the model files that describe them."""

from simkit.fakes.commands import CommandScript
from simkit.fakes.model import Model

__all__ = ["CommandScript", "Model"]
