"""One spelling for each model and each name, however it was written."""

import functools
import re
import unicodedata
from urllib.parse import unquote

_ORIGIN = re.compile(r"^(?:[a-z][a-z0-9+.-]*://[^/]*|[^/@]+@[^/:]+:)")
# What hubs put before "org/name" in the address of a page or a download.
_ROUTE = re.compile(r"^(?:api/(?:v\d+/)?)?models/(?=[^/]+/)")


@functools.lru_cache(maxsize=4096)
def model_key(address: str) -> str:
    """Lower-case "org/name" for a URL, a platform's model id or another key.

    Mirrors of a repository, its branches and its files are all one model, as the platform lists
    them. Credentials in a URL are dropped, so a key is safe to print.
    """
    # Decoding can uncover more to strip, and a stored key must give itself again.
    while (key := _stripped(address)) != address:
        address = key
    return key


def _stripped(address: str) -> str:
    text = unicodedata.normalize("NFKC", address).strip().lower()
    path, had_origin = _ORIGIN.subn("", text)
    path = unquote(re.split(r"[?#]", path)[0])
    parts = [part.strip() for part in path.split("/") if part.strip()]
    if len(parts) > 2 and not had_origin and "." in parts[0]:
        del parts[0]
    parts = _ROUTE.sub("", "/".join(parts)).split("/")
    return "/".join(parts[:2]).removesuffix(".git")


@functools.lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A GPU, column or class name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())
