"""In-memory stand-ins for vendors, and the model files that describe them."""

from simkit.fakes.commands import CommandScript
from simkit.fakes.model import Model, load_model

__all__ = ["CommandScript", "Model", "load_model"]
