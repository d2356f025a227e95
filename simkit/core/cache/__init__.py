"""Keeps a recent snapshot for each organisation, and refreshes it behind its readers."""

from simkit.core.cache.cache import SnapshotCache

__all__ = ["SnapshotCache"]
