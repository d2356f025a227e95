"""The subjects and the driver of `snapshot-cache`."""

from simkit.subjects.cache.driver import CacheDriver
from simkit.subjects.cache.subject import CacheSubject, SnapshotCacheSubject

__all__ = ["CacheDriver", "CacheSubject", "SnapshotCacheSubject"]
