"""What a column is for, by its heading."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence

from simkit.core.submitter.keys import folded
from simkit.errors import suggestion
from simkit.files.durations import UNITS_S

# A role's own name wins. Two of its other names in one file are ambiguous.
SYNONYMS = {
    "arrival": (
        "arrived submit submitted submission created creation create queued enqueued requested"
    ),
    "start": "started begin began scheduled",
    "end": "ended finish finished completed completion stop stopped",
    "duration": "runtime run elapsed exec execution service walltime jobduration length",
    "wait": "waited waiting queuewait queueduration queuedduration queue",
    "state": "status phase jobstate jobstatus",
    "gpus": (
        "numgpu numgpus ngpus ngpu gpucount gpuscount gpunum numberofgpus noofgpus gpusrequested "
        "requestedgpus gpurequest gpurequests gpurequested gpureq gpulimit reqgpus reqgpu "
        "gpusallocated gpuallocated allocatedgpus allocgpus gpusused totalgpus gpustotal gputotal "
        "nvidiacomgpu amdcomgpu acceleratorcount numaccelerators alloctres reqtres tres"
    ),
    "gpus_per_node": "gres reqgres trespernode",
    "nodes": "numnodes nnodes nodecount nodenum numberofnodes allocnodes",
    "gpu_type": (
        "gputypes gpumodel gpuspec gpuname gpuproduct gpukind gpusku gpuclass acceleratortype "
        "acceleratormodel"
    ),
    "team": "teamname",
    "priority": "prio priorityclass priorityclassname",
    "input_tokens": "contexttokens prompttokens requesttokens numprefilltokens tokensin",
    "output_tokens": "generatedtokens completiontokens responsetokens numdecodetokens tokensout",
    "id": "jobid job name jobname",
}
# These could mean other things, so they count only where nothing else has the role.
_LAST_RESORTS = {
    "arrival": ("timestamp", "time", "datetime", "date", "ts"),
    "gpus": ("gpu", "accelerators", "accelerator"),
    "team": ("account", "project", "namespace", "tenant"),
}
# Of several columns with one of these roles, the first will do.
_ANY_WILL_DO = ("id", "state", "team", "priority")
# A key inside one of these is the job's own, where commit.created_at is not.
_NESTED = re.compile(
    r"(?:(?:job|spec|status|metadata|times?|timings?|timestamps|resources|requests|limits|usage)\.)+",
    re.I,
)
_GPUS_PER = re.compile(r"(?:num|n)?gpus?per([a-z]+)")
_OF_GPUS = re.compile(r"gpu|accelerator")
_NOT_A_COUNT = re.compile(
    r"hour|hrs|time|sec|min|day|util|usage|mem|ram|gb|mb|cost|price|rate|power|temp|ids?$|uuid|index"
)
_OF_A_MOMENT = ("at", "date", "timestamp", "ts", "utc", "on")
_FILLERS = ("time", "in", *_OF_A_MOMENT)
# A start_hour or an arrival_day is more often a part of a date than a count from the start.
_PARTS_OF_A_DATE = ("minute", "hour", "day", "week")
# These give the unit wherever they stand in a heading.
_PLAIN_UNITS = ("ms", "milliseconds", "mins", "minutes", "hrs", "hours", "days")
MOMENTS = ("arrival", "start", "end")
# Given for a role, it says that no column has it.
NO_COLUMN = "none"


class Known:
    """The headings that mean something: by their names, to some format, or to the what-if file."""

    def __init__(self, of_formats: Mapping[str, str], named: Mapping[str, str]) -> None:
        """Each maps a heading to its role."""
        self._named = [*map(folded, named)]
        self._roles = {**of_formats, **{folded(name): role for name, role in named.items()}}
        self._role = functools.lru_cache(maxsize=4096)(self._role_of)

    def count(self, header: Sequence[str]) -> int:
        return sum(self._role(heading) is not None for heading in header)

    def has_times(self, header: Sequence[str]) -> bool:
        """Whether it could head a table of jobs."""
        roles = {self._role(heading) for heading in header}
        lengths = {"duration", "end", "output_tokens"}
        return bool(roles & lengths) and len(roles - {None, "state"}) > 1

    def leads_to_named(self, key: str) -> bool:
        start = folded(key)
        return any(name.startswith(start) and name != start for name in self._named)

    def _role_of(self, heading: str) -> str | None:
        if len(heading) > 200:
            return None
        spellings = (folded(heading), folded(heading.rpartition(".")[2]))
        if role := self._roles.get(spellings[0]):
            return role
        if spellings[1] in self._named:
            return self._roles[spellings[1]]
        return found[0] if (found := role_of(heading)) else None


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", heading).lower())


@functools.lru_cache(maxsize=4096)
def stem_and_unit(heading: str) -> tuple[str, float | None]:
    """Such as ("run", 60) for "Run time (min)"."""
    words = _words(heading)
    unit_s = next((UNITS_S[word] for word in words if word in _PLAIN_UNITS), None)
    if len(words) > 1 and words[-1] in UNITS_S:
        unit_s = UNITS_S[words.pop()]
    while len(words) > 1 and words[-1] in _FILLERS:
        words.pop()
    return re.sub(r"(?<=...)(?<!date)(?:time|(?<=ed)at)$", "", "".join(words)), unit_s


@functools.lru_cache(maxsize=4096)
def role_of(heading: str) -> tuple[str, int] | None:
    """The role, and how far down its names the heading is."""
    heading = heading[:100]
    if nested := _NESTED.match(heading):
        inner = role_of(heading[nested.end() :])
        return inner and (inner[0], inner[1] + 3 + ("limits" not in nested[0]))
    if _GPUS_PER.fullmatch(folded(heading.replace("/", " per "))):
        return "gpus_per_node", 0
    stem, unit_s = stem_and_unit(heading)
    if unit_s is not None and stem == "queued" and "at" not in _words(heading):
        # Such as queued_seconds, which may as well be a wait.
        return "arrival", 2
    for role, synonyms in SYNONYMS.items():
        for rank, names in enumerate(
            ([folded(role)], synonyms.split(), _LAST_RESORTS.get(role, ()))
        ):
            if stem in names and _suits(heading, role):
                return role, rank
    return None


def _suits(heading: str, role: str) -> bool:
    """The words around a stem can rule it out, as in gpu_hours or run_date."""
    if role in MOMENTS:
        return _words(heading)[-1] not in _PARTS_OF_A_DATE
    if role in ("duration", "wait"):
        # A bare "run", "queue" or "service" is more often a name than a length of time.
        is_a_name = folded(heading) in ("run", "queue", "service")
        return not is_a_name and _words(heading)[-1] not in _OF_A_MOMENT
    return stem_and_unit(heading)[0] == "".join(_words(heading))


def by_synonym(role: str, headings: Mapping[int, str]) -> list[int]:
    meanings = {index: role_of(heading) for index, heading in headings.items()}
    ranks = {index: found[1] for index, found in meanings.items() if found and found[0] == role}
    best = [index for index, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) > 1 and role not in _ANY_WILL_DO:
        first, second = (headings[index] for index in best[:2])
        raise ValueError(
            f"header: {first!r} and {second!r} could both be the {role}; "
            f"name one with workload.{role}"
        )
    return best[:1]


def multipliers(heading: str) -> Sequence[str]:
    """For gpus_per_worker, the folded headings that would count the workers."""
    found = _GPUS_PER.fullmatch(folded(heading.replace("/", " per ")))
    if not found or found[1] == "node":
        return ()
    part = found[1]
    return f"{part}s", f"num{part}s", f"n{part}s", f"{part}count", f"{part}num"


def may_count_gpus(heading: str) -> bool:
    name = folded(heading)
    return bool(_OF_GPUS.search(name)) and not _NOT_A_COUNT.search(name)


def column_named(name: str, header: Sequence[str], key: str) -> int:
    """A nested key may be named by its path, or by its last part if no other has that."""
    for spelling in (str, folded):
        if found := [index for index, h in enumerate(header) if spelling(h) == spelling(name)]:
            return found[0]
    found = [at for at, h in enumerate(header) if folded(h.rpartition(".")[2]) == folded(name)]
    if len(found) == 1:
        return found[0]
    near = [header[at] for at in found] or [heading[:80] for heading in header[:60] if heading]
    raise ValueError(
        f"header: workload.{key} names {name!r}, which is not a column. {suggestion(name, near)}"
    )


def date_columns(header: Sequence[str], named: Mapping[str, str]) -> dict[int, int]:
    """For each column that may hold only the time of day, the one that would hold its date."""
    indexes = {folded(heading): index for index, heading in enumerate(header)}
    roles = {folded(name): role for role, name in named.items()}
    pairs = {}
    for name, index in indexes.items():
        role = roles.get(name) or (role_of(header[index]) or ("", 0))[0]
        partners = (name.removesuffix("time") + "date", "date", "day")
        dates = [indexes[each] for each in partners if each in indexes]
        if dates and role in MOMENTS and not name.endswith("date"):
            pairs[index] = dates[0]
    return pairs
