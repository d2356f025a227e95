"""DigitalOcean's droplets, actions and sizes, over the machines fake."""

from simkit.wire.digitalocean.routes import DigitalOcean

__all__ = ["DigitalOcean"]
