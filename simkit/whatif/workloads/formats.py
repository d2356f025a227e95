"""The exports that are known by their headings, and which column has each role."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field

from simkit.core.submitter.keys import folded
from simkit.whatif.workloads import exports, headings
from simkit.whatif.workloads.headings import NO_COLUMN

NEVER_STARTED = "never started"
# A format names all of these that it has. Its other columns are known by synonym, as in any table.
_TIMES = (*headings.MOMENTS, "duration", "wait")


@dataclass(frozen=True)
class Drop:
    """Of rows that held no machine, or whose work another row has."""

    column: str
    applies: Callable[[str], bool]  # To the cell in lower case.
    reason: str
    unless: Sequence[str] = ()  # Columns in which a time above 0 shows that the job did run.


@dataclass(frozen=True)
class Format:
    name: str
    signature: Sequence[str] = ()  # Headings that only this format has together.
    # For each role, the headings that can have it. A row takes the first that it fills.
    roles: Mapping[str, Sequence[str]] = field(default_factory=dict)
    drops: Sequence[Drop] = ()
    unique_ids: bool = False  # Rows with one id and one start are one job.
    caveat: str | None = None
    in_seconds: bool = False  # Its bare numbers are known to be.
    end_is_last_update: bool = False  # So a job that is running has one.


GENERIC = Format("table")
_GITHUB_DROPS = (
    # A job that is still queued already has a start time.
    Drop("status", lambda cell: folded(cell) not in ("completed", "inprogress"), NEVER_STARTED),
    Drop("conclusion", lambda cell: folded(cell) == "skipped", "was skipped"),
)
_SLURM_STEP = re.compile(r"\d[\d_+]*\.")
_ONLY_IN_SLURM = {
    *("alloctres", "reqtres", "reqgres", "allocgres", "alloccpus", "elapsedraw", "jobidraw"),
    "eligible",
}
_SLURM = {
    # Slurm counts a wait from when the job's dependencies and holds let it run.
    "arrival": ("eligible", "submit"),
    "start": ("start",),
    "end": ("end",),
    "duration": ("elapsedraw", "elapsed"),
    "gpus": ("alloctres", "reqtres", "allocgres"),
    "id": ("jobid", "jobidraw"),
    # Its Priority is a score that grows as a job waits, and no class.
    "priority": (),
}
_SLURM_DROPS = (
    *(
        Drop(name, lambda cell: bool(_SLURM_STEP.match(cell)), "is a step of a job")
        for name in _SLURM["id"]
    ),
    # A job that was cancelled in the queue may have the time of that as its start.
    *(
        Drop(name, lambda cell: not cell, NEVER_STARTED, ("elapsedraw", "elapsed", "timeelapsed"))
        for name in ("alloctres", "tresallocated")
    ),
)
_FORMATS = (
    Format(
        "Alibaba GPU pod trace",
        ("numgpu", "creationtime", "deletiontime", "scheduledtime"),
        {
            "arrival": ("creationtime",),
            "start": ("scheduledtime",),
            "end": ("deletiontime",),
            "gpus": ("numgpu",),
            "gpu_thousandths": ("gpumilli",),
            "priority": ("qos",),
            "id": ("name",),
        },
        in_seconds=True,
    ),
    Format(
        "Alibaba image request trace",
        ("gmtcreate", "exectimeseconds"),
        {"arrival": ("gmtcreate",), "duration": ("exectimeseconds",), "state": ("predictstatus",)},
    ),
    Format(
        "Azure LLM inference trace",
        ("timestamp", "contexttokens", "generatedtokens"),
        {"arrival": ("timestamp",), "duration": ("duration",)},
    ),
    Format(
        "Slurm accounting",
        ("timesubmission", "tresallocated"),
        {
            "arrival": ("timeeligible", "timesubmission"),
            "start": ("timestart",),
            "end": ("timeend",),
            "duration": ("timeelapsed",),
            "state": ("statecurrent",),
            "gpus": ("tresallocated",),
            "id": ("jobid",),
            "nodes": (),
            "priority": (),
        },
        _SLURM_DROPS,
        unique_ids=True,
    ),
    *(
        Format("Slurm accounting", signature, _SLURM, _SLURM_DROPS, unique_ids=True)
        for signature in (
            *(("jobid", name) for name in ("submit", "eligible", "alloctres", "alloccpus")),
            ("jobidraw",),
            ("elapsedraw",),
            ("submit", "alloctres"),
        )
    ),
    Format(
        "Standard Workload Format",
        ("jobnumber", "submittime", "allocatedprocessors", "thinktime"),
        {
            "arrival": ("submittime",),
            "wait": ("waittime",),
            "duration": ("runtime",),
            "gpus": ("allocatedprocessors", "requestedprocessors"),
            "team": ("group",),
            "id": ("jobnumber",),
        },
        [Drop("status", lambda cell: cell in ("2", "3", "4"), "is a part of a job")],
        in_seconds=True,
    ),
    Format(
        "Kubernetes pods",
        (folded(exports.POD_END), folded(exports.POD_GPUS)),
        {
            "arrival": ("metadatacreationtimestamp",),
            # A pod holds its GPUs from when a node accepts it, while its image is pulled too.
            "start": ("statusstarttime",),
            "end": (folded(exports.POD_END),),
            "state": ("statusphase",),
            "gpus": (folded(exports.POD_GPUS),),
            "gpu_type": (folded(exports.POD_GPU_TYPE),),
            "team": ("metadatanamespace",),
            "priority": ("specpriority",),
            "id": (folded(exports.POD_NAME),),
        },
        unique_ids=True,
        caveat="Pods that have been deleted are not listed, so earlier work may be missing.",
    ),
    Format(
        "GitLab jobs",
        ("createdat", "startedat", "queuedduration"),
        # A later stage is created with its pipeline, and only wants a runner when it is queued.
        {
            "start": ("startedat",),
            "end": ("finishedat",),
            "duration": ("duration",),
            "wait": ("queuedduration",),
            "id": ("id",),
        },
        unique_ids=True,
    ),
    Format(
        "Buildkite jobs",
        ("runnableat", "startedat"),
        {
            "arrival": ("runnableat", "startedat"),
            "start": ("startedat",),
            "end": ("finishedat",),
            "priority": ("prioritynumber",),
            "id": ("id",),
        },
        [Drop("type", lambda cell: cell in ("waiter", "manual", "trigger"), "needs no agent")],
        unique_ids=True,
    ),
    Format(
        "GitHub Actions jobs",
        ("createdat", "startedat", "completedat", "conclusion"),
        {
            "arrival": ("createdat",),
            "start": ("startedat",),
            "end": ("completedat",),
            "id": ("id",),
        },
        # A job that was cancelled in the queue has a start time, and no runner.
        [*_GITHUB_DROPS, Drop("runnerid", lambda cell: cell in ("", "0"), "never had a runner")],
        unique_ids=True,
    ),
    Format(
        "GitHub Actions jobs",
        ("startedat", "completedat", "conclusion"),
        {"start": ("startedat",), "end": ("completedat",), "id": ("databaseid", "id")},
        _GITHUB_DROPS,
        unique_ids=True,
    ),
    Format(
        "GitHub Actions runs",
        ("updatedat", "conclusion"),
        {
            "arrival": ("startedat", "runstartedat", "createdat"),
            "end": ("updatedat",),
            "id": ("databaseid", "id"),
        },
        _GITHUB_DROPS,
        caveat=(
            "These are workflow runs, not jobs. A run's length includes its jobs' waits for "
            "runners, and its jobs may run side by side. Export the jobs for a sound answer."
        ),
        end_is_last_update=True,
    ),
)
# The role of each heading that some format has.
OWN_HEADINGS = {
    **{name: "other" for each in _FORMATS for name in each.signature},
    **{name: role for each in _FORMATS for role, names in each.roles.items() for name in names},
}


def format_of(header: Sequence[str]) -> Format:
    present = set(map(folded, header))
    fitting = (each for each in _FORMATS if present.issuperset(each.signature))
    found = next(fitting, GENERIC)
    if found is GENERIC or (found.roles is _SLURM and present & _ONLY_IN_SLURM):
        return found
    # A table of the user's own may share a format's few headings, and have its own other times.
    listed = {name for role in _TIMES for name in found.roles.get(role, ())}
    lacking = {role for role in _TIMES if not present.intersection(found.roles.get(role, ()))}
    others = {
        other[0] for h in header if folded(h) not in listed and (other := headings.role_of(h))
    }
    if found.roles is _SLURM:
        return GENERIC if others & {*_TIMES, "gpus"} else found
    lengths = {"duration", "end"}
    return GENERIC if lacking >= lengths and others & lengths else found


def columns_of(
    header: Sequence[str], shape: Format, named: Mapping[str, str], taken: Container[int] = ()
) -> dict[str, list[int]]:
    """For each role that the file has, the indexes of its columns, best first."""
    columns = {
        role: [headings.column_named(name, header, role)]
        for role, name in named.items()
        if name.lower() != NO_COLUMN
    }
    free = {
        index: heading
        for index, heading in enumerate(header)
        if [index] not in columns.values() and index not in taken
    }
    by_name = {folded(heading): index for index, heading in free.items()}
    for role in dict.fromkeys([*headings.SYNONYMS, *shape.roles]):
        if role in named or (role == "duration" and "end" in named and "end" in columns):
            continue
        if role == "gpus" and "gpus_per_node" in named and "gpus_per_node" in columns:
            continue
        names = shape.roles.get(role)
        if role == "nodes" and "gpus_per_node" in columns:
            names = headings.multipliers(header[columns["gpus_per_node"][0]]) or names
        if names is not None or (role in _TIMES and shape is not GENERIC):
            found = [by_name[name] for name in names or () if name in by_name]
        else:
            found = headings.by_synonym(role, free)
        if found:
            columns[role] = found
    # Beside a count, a column that is just called "gpu" has the type.
    bare = [by_name[name] for name in ("gpu", "accelerator", "accelerators") if name in by_name]
    if "gpus_per_node" in columns and columns.get("gpus") == bare[:1]:
        del columns["gpus"]
    if bare and "gpu_type" not in {*named, *columns} and columns.get("gpus") != bare[:1]:
        columns["gpu_type"] = bare[:1]
    return columns
