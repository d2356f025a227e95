"""A job's GPUs as schedulers and people spell them: 8, H100:8, 8 x A100, gres/gpu:h100=8."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from simkit.whatif.workloads.jobs import TYPE_SEPARATOR
from simkit.whatif.workloads.notation import is_missing

# Between the types of a job that holds some of each.
BOTH = "+"
_MAX_CHARACTERS = 1_000
_COUNT = r"\d+(?:\.\d+)?"
_NAME = r"[a-z](?:[\w .|/-]*\w)?"
_TIMES = r"\s*[x*\xd7]\s*"
_VENDORS = re.compile(r"\b(?:nvidia|tesla|geforce|instinct|gpus?)(?:\b|_)|^amd[\W_]+(?=\w)")
_ANY_TYPE = ("any", "*", "(null)")
# Slurm's TRES and GRES, Kubernetes' resources, and PBS's ngpus.
_RESOURCE = re.compile(
    rf"(?:gres[/:]|[\w.-]+/|n)?gpus?(?::([^=:]+?))??(?:\s*[=:]\s*({_COUNT})k?)?", re.A
)
_OTHER_RESOURCE = re.compile(r"(?:gres[/:])?(?:gpu(?:mem|util)|(?!.*gpu)[\w./-]+)[=:].+")
_KNOWN_RESOURCES = re.compile(r"(?:^|,)\s*(?:n?cpus?|mem|memory|node|billing|energy|gres)[=:/]")
_COUNT_LAST = re.compile(
    rf"({_NAME})\s*[:=(]\s*({_COUNT})\)?|({_NAME}?\d\w*?)\s*[x*\xd7]\s*({_COUNT})"
)
_COUNT_FIRST = re.compile(rf"({_COUNT})(?:{_TIMES}|\s+)({_NAME})")
_ON_NODES = re.compile(rf"(\d+){_TIMES}[\[(](.+)[\])]|(\d+):(\w+=.+)")


@dataclass(frozen=True)
class GpuCell:
    count: float | None  # None if it gives a type alone.
    types: str = ""
    is_total: bool = False  # Its spelling says that it counts over all of the job's nodes.
    is_spelled: bool = False  # As H100:8, in which schedulers count for one node.


def read_gpus(cell: str, number: Callable[[str], float]) -> GpuCell:
    """A ValueError if it cannot be read. GPUs that it cannot count are never taken for none."""
    try:
        return GpuCell(number(cell))
    except ValueError:
        if len(cell) > _MAX_CHARACTERS:
            raise
    text = re.sub(r"""["'{}]|\((?:idx|s):[^)]*\)""", "", cell.lower()).strip()
    if not text or text == "(null)":
        return GpuCell(0)
    if share := re.fullmatch(rf"({_COUNT}) ?(m|%)", text):
        return GpuCell(float(share[1]) / (1000 if share[2] == "m" else 100))
    if part := re.fullmatch(r"(\d)/([1-9])", text):
        return GpuCell(int(part[1]) / int(part[2]))
    if nodes := _ON_NODES.fullmatch(text):
        each = read_gpus(nodes[2] or nodes[4].replace(":", ","), number)
        count = 1 if each.count is None else each.count
        return GpuCell(float(nodes[1] or nodes[3]) * count, each.types, is_total=True)
    items = [item.strip() for item in text.split(",")]
    if _KNOWN_RESOURCES.search(text) or any(map(_RESOURCE.fullmatch, items)):
        return _of_resources(items)
    if found := _COUNT_LAST.fullmatch(text):
        name, written = found[1] or found[3], found[2] or found[4]
        return GpuCell(float(written), gpu_types(name), is_spelled=bool(found[1]))
    if found := _COUNT_FIRST.fullmatch(text):
        return GpuCell(float(found[1]), gpu_types(found[2]))
    if re.fullmatch(_NAME, text) and re.search(r"\d", text):
        return GpuCell(None, gpu_types(text))
    raise ValueError(cell)


def _of_resources(items: list[str]) -> GpuCell:
    """Slurm lists the same GPUs twice, with and without their type."""
    counts: dict[str, float] = {}
    for item in items:
        if found := _RESOURCE.fullmatch(item):
            kind = gpu_types(found[1] or "")
            counts[kind] = counts.get(kind, 0) + float(found[2] or 1)
        elif "gpu" in item and not _OTHER_RESOURCE.fullmatch(item):
            raise ValueError(item)
    untyped = counts.pop("", 0)
    is_total = any(re.match(r"(?:node|cpu|billing|gres/gpu[^=]*)=", item) for item in items)
    types = BOTH.join(sorted(kind for kind, count in counts.items() if count))
    return GpuCell(max(untyped, sum(counts.values())), types, is_total, is_spelled=True)


def gpu_types(cell: str) -> str:
    """The types that a job accepts, each spelled one way: "NVIDIA H100 80GB" is "h100-80gb"."""
    if is_missing(cell) or cell.lower() in _ANY_TYPE:
        return ""
    names = re.split(r"[|,;/]|\bor\b", re.sub(r"""[][()'"]|:\d+\b""", "", cell.lower()))
    plain = ("-".join(_VENDORS.sub(" ", name).strip(" _-").split()) for name in names)
    return TYPE_SEPARATOR.join(sorted({name for name in plain if name}))
