"""How many GPUs each row of a trace takes, and of which types."""

import functools
import re

import numpy as np

from simkit.whatif.statistics import Floats
from simkit.whatif.workloads import headings
from simkit.whatif.workloads.cells import Cells
from simkit.whatif.workloads.gpu_cells import GpuCell, gpu_types, read_gpus
from simkit.whatif.workloads.jobs import Flags
from simkit.whatif.workloads.spec import Workload
from simkit.whatif.workloads.values import Values

_MAX_GPUS = 100_000
_MOST_ON_A_NODE = 8


def gpus_and_types(cells: Cells, values: Values, workload: Workload) -> tuple[Floats, list[str]]:
    """NaN where a row gives no count."""
    has, rows = cells.by_role.keys(), len(cells.numbers)
    nodes = values.counts("nodes", "a number of nodes", _MAX_GPUS)
    role = "gpus" if "gpus" in has else "gpus_per_node"
    spelled = [GpuCell(None)] * rows
    read_once = functools.cache(lambda cell: read_gpus(cell, values.notation.number))

    def read(cell: str, row: int) -> float:
        spelled[row] = read_once(cell)
        return spelled[row].count or 0.0

    gpus = values.read(role, read, "a number of GPUs", _MAX_GPUS)
    gpus[np.array([each.count is None for each in spelled], bool)] = np.nan
    if role in has and (role == "gpus_per_node" or cells.format.name.startswith("Slurm")):
        _blanks_as_none(gpus, cells, role)
    if np.isnan(gpus).all():
        _require_no_other_count(cells, workload)
        default = 1 if workload.default_gpus is None else workload.default_gpus
        gpus = default * np.fmax(nodes, 1)
        if workload.default_gpus is None and (role in has or (nodes > 1).any()):
            cells.warnings.append(
                "No row gives a number of GPUs, so each job has one for each of its nodes. "
                "If a node has more, set workload.default_gpus."
            )
    elif role == "gpus_per_node":
        if "nodes" not in has and workload.nodes is None:
            raise ValueError(
                f"header: {cells.heading(role)!r} counts GPUs for each node or task, and no column "
                'counts those; name it with workload.nodes, or set that to "none" for one each'
            )
        gpus *= np.fmax(nodes, 1)
    elif workload.gpus is None and _are_per_node(cells, gpus, nodes, spelled, values.is_wanted):
        gpus *= np.where([each.is_total for each in spelled], 1, np.fmax(nodes, 1))
    thousandths = values.counts("gpu_thousandths", "a share of a GPU", 1000)
    gpus = np.where((gpus == 1) & (thousandths > 0), thousandths / 1000, gpus)
    if workload.default_gpus is not None:
        gpus[np.isnan(gpus)] = workload.default_gpus
    if (workload.gpu_type or "").lower() == headings.NO_COLUMN:
        return gpus, [""] * rows
    named = map(functools.cache(gpu_types), cells.by_role.get("gpu_type", [""] * rows))
    pairs = zip(spelled, named, strict=True)
    return gpus, [
        (own or each.types) if workload.gpu_type else (each.types or own) for each, own in pairs
    ]


def _blanks_as_none(gpus: Floats, cells: Cells, role: str) -> None:
    """Slurm leaves GRES empty for a job that asks for none. All of its TRES are never empty."""
    if re.search("gres|tres.?per", cells.heading(role), re.I):
        gpus[[cell.lower() in ("", "n/a") for cell in cells.by_role[role]]] = 0


def _require_no_other_count(cells: Cells, workload: Workload) -> None:
    if workload.gpus is not None or workload.default_gpus is not None:
        return
    for heading in filter(headings.may_count_gpus, cells.unused_headings()):
        if (headings.role_of(heading) or ("",))[0] not in ("gpus", "gpu_type"):
            raise ValueError(
                f"header: {heading!r} may count each job's GPUs; name it with workload.gpus, "
                'or set that to "none" for one GPU a job'
            )


def _are_per_node(
    cells: Cells, gpus: Floats, nodes: Floats, spelled: list[GpuCell], is_wanted: Flags
) -> bool:
    """Beside a column of nodes, a count of GPUs may be for each node or for all of them."""
    is_open = ~np.array([each.is_total for each in spelled], bool)
    several = np.flatnonzero(is_wanted & is_open & (nodes > 1) & (gpus > 0))
    heading = cells.heading("gpus")
    if not len(several) or "gpus" in cells.format.roles or "total" in heading.lower():
        return False
    if (gpus[several] > _MOST_ON_A_NODE).any():
        return False
    if all(spelled[row].is_spelled for row in several) or (gpus < nodes)[several].any():
        return True
    most_on_one = gpus[nodes == 1].max(initial=0, where=~np.isnan(gpus[nodes == 1]))
    if (gpus[several] == most_on_one * nodes[several]).all():
        return False
    raise ValueError(
        f"{cells.place('gpus', several[0])} could be for each of its {nodes[several[0]]:.0f} nodes "
        f'or for all; set workload.gpus_per_node or else workload.gpus to "{heading}"'
    )
