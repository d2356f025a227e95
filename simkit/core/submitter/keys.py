"""One spelling for each model and each name, however it was written."""

import functools
import re
import unicodedata
from urllib.parse import unquote

_ORIGIN = re.compile(r"^(?:[a-z][a-z0-9+.-]*://[^/]*|[^/@]+@[^/:]+:)")
# What hubs put before "org/name" in the address of a page or a download.
_ROUTE = re.compile(r"^(?:api/(?:v\d+/)?)?models/(?=[^/]+/)")
# What they put after it. Any other part belongs to the name, as in a GitLab subgroup.
_VIEW = re.compile(
    "-|archive|blame|blob|branches|commits?|discussions|edit|feedback|files?|info|issues|media"
    "|pulls?|raw|releases|repo|resolve|revision|settings|src|summary|tags|tree|wiki"
)
_FILE = re.compile(r"\.(?:bin|gguf|json|md|onnx|pt|pth|safetensors|txt|ya?ml)$")
_PLAIN_KEY = re.compile(r"[a-z0-9_-]+/[a-z0-9_-]+")


def model_key(address: str) -> str:
    """Lower-case "org/name" or "group/subgroup/name" for a URL, a model id or another key.

    Mirrors of a repository, its branches and its files are all one model, as the platform lists
    them. Credentials in a URL are dropped, so a key is safe to print.
    """
    if _PLAIN_KEY.fullmatch(address):
        return address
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
    name = parts[:2]
    for part in parts[2:]:
        if _VIEW.fullmatch(part) or _FILE.search(part) or name[-1].endswith(".git"):
            break
        name.append(part)
    key = "/".join(name).removesuffix(".git")
    # With a dot, a group's name would next be taken for a host's.
    return key if len(name) < 3 else f"{name[0].replace('.', '_')}/{key.partition('/')[2]}"


def listed_as(key: str) -> tuple[str, ...]:
    """A platform, or a stored ledger, may know a project in a subgroup by two parts alone."""
    parts = key.split("/")
    return (key,) if len(parts) < 3 else (key, f"{parts[0]}/{parts[1]}")


@functools.lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A GPU, column or class name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())
