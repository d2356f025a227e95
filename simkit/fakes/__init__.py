"""In-memory stand-ins for vendors, and the model files that describe them."""

from simkit.fakes.commands import CommandScript
from simkit.fakes.endpoints import FakeEndpoints
from simkit.fakes.model import Model, load_model

__all__ = ["CommandScript", "FakeEndpoints", "Model", "load_model"]
