"""The `simkit` command. Private; its flags and exit codes are documented."""

from simkit.cli.app import main

__all__ = ["main"]
