"""Which clauses a run will try, and the most that it can cost."""

from __future__ import annotations

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from simkit.adapters import Adapter
from simkit.certify.clause import Clause, Contract
from simkit.certify.config import Config
from simkit.certify.contracts import contract_of
from simkit.certify.contracts.shared import shared_clauses, speaks_http
from simkit.certify.targets import Target
from simkit.errors import InputError, suggestion

NOT_SELECTED = "not selected"


@dataclass(frozen=True)
class Planned:
    clause: Clause
    instead: Literal["skipped", "not-applicable"] | None = None
    why: str = ""


@dataclass(frozen=True)
class PortPlan:
    contract: Contract
    features: frozenset[str]
    steps: Sequence[Planned]

    @property
    def to_run(self) -> list[Clause]:
        return [step.clause for step in self.steps if step.instead is None]


def clauses_of(protocol: Any, *, suites: bool = True) -> list[Clause]:
    """The port's own clauses, those that all ports share, and then the suites' scenarios."""
    contract = contract_of(protocol)
    clauses = [*contract.clauses, *shared_clauses(contract)]
    if suites:
        from simkit.certify.suites import clauses as scenario_clauses  # It loads the whole search.

        clauses += scenario_clauses(protocol)
    return clauses


def make_plan(
    adapter: Adapter, target: Target, only: Sequence[str] = (), *, live: bool, suites: bool = True
) -> list[PortPlan]:
    """`only` holds ids, patterns such as `machines.http.*`, or beginnings such as a suite."""
    by_port = {protocol: clauses_of(protocol, suites=suites) for protocol in adapter.ports}
    ids = [clause.id for clauses in by_port.values() for clause in clauses]
    for pattern in only:
        if not any(_matches(known, pattern) for known in ids):
            raise InputError(f"no clause matches {pattern!r}. {suggestion(pattern, ids)}")
    plans = []
    for protocol, clauses in by_port.items():
        contract = contract_of(protocol)
        _check_config(contract, target.config, live)
        capabilities = getattr(adapter.port(protocol), "capabilities", None)
        features = frozenset({*adapter.features, *contract.implied(capabilities)})
        steps = [_planned(clause, adapter, features, target, only) for clause in clauses]
        plans.append(PortPlan(contract, features, steps))
    return plans


def worst_case_usd(plans: Sequence[PortPlan], config: Config) -> float:
    """If the cap on resources is filled from the first second until cleanup's deadline."""
    creates = sum(c.creates for plan in plans if plan.contract.tracker.billed for c in plan.to_run)
    caps, resource = config.caps, config.resource
    held_s = min(creates, caps.resources) * (caps.time_s + config.deadlines.cleanup_s)
    minimums_s = min(creates, caps.creates) * resource.minimum_billed_s
    return min(caps.usd, (held_s + minimums_s) * (resource.usd_per_hour or 0) / 3600)


def _planned(
    clause: Clause, adapter: Adapter, features: frozenset[str], target: Target, only: Sequence[str]
) -> Planned:
    config = target.config
    if clause.fills_a_page:
        clause = replace(clause, creates=clause.creates + config.resource.page_size)
    if clause.feature is not None and clause.feature not in features:
        return Planned(clause, "not-applicable", f"the adapter does not declare {clause.feature}")
    if clause.simulation_only and target.skip is None:
        return Planned(clause, "not-applicable", f"simulation-only: {clause.simulation_only}")
    if clause.staged and target.stage is None:
        return Planned(clause, "not-applicable", "simulation-only: it must be staged")
    if ".http." in clause.id and not speaks_http(adapter):
        return Planned(clause, "not-applicable", "the adapter does not speak HTTP")
    if only and not any(_matches(clause.id, pattern) for pattern in only):
        return Planned(clause, "skipped", NOT_SELECTED)
    if clause.most_alive > config.caps.resources:
        return Planned(clause, "skipped", f"it needs caps.resources of {clause.most_alive}")
    return Planned(clause)


def _matches(clause_id: str, pattern: str) -> bool:
    begins = clause_id.startswith((f"{pattern}.", f"{pattern}/"))
    return begins or clause_id == pattern or fnmatch.fnmatchcase(clause_id, pattern)


def _check_config(contract: Contract, config: Config, live: bool) -> None:
    resource = config.resource
    price = ["usd_per_hour"] if live and contract.tracker.billed else []
    for key in (*contract.needs, *price):
        table, _, name = key.rpartition(".")
        if (resource.options.get(name) if table else getattr(resource, name)) is None:
            raise InputError(f"the config must give resource.{key} for the {contract.name} port")
