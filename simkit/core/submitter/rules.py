"""The cycle's decisions, as pure functions."""

import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import unquote

from simkit.core.submitter.candidates import SubmitCandidate
from simkit.core.submitter.decisions import Action, Hold, SubmitDecision
from simkit.core.submitter.ledger import Ledger, QueueView
from simkit.core.submitter.settings import SubmitterSettings
from simkit.ports import PortError, Rejected, Unavailable
from simkit.ports.tasks import MalformedTaskReply, TaskApiError


def closed_because(settings: SubmitterSettings) -> str | None:
    if not settings.enabled:
        return "disabled"
    if not settings.token.strip():
        return "missing_token"
    return None if settings.strategy_id.strip() else "missing_strategy_id"


def cycle_cap(settings: SubmitterSettings) -> int:
    if type(settings.cycle_cap) is not int or settings.cycle_cap < 1:
        raise Hold("invalid_cycle_cap", "the cap must be a whole number from 1 up")
    return settings.cycle_cap


def in_priority_order(candidates: Iterable[SubmitCandidate]) -> list[SubmitCandidate]:
    return sorted(
        candidates, key=lambda c: (c.section != "A", c.foothold_class != "verified_reuse")
    )


def not_found_last(candidates: Iterable[SubmitCandidate], ledger: Ledger) -> list[SubmitCandidate]:
    """A few mistyped addresses at the top of a list would otherwise use up every cycle's cap."""
    turns = {key: turn for turn, key in enumerate(ledger.not_found)}
    return sorted(candidates, key=lambda candidate: turns.get(candidate.key, -1))


def screen(
    candidate: SubmitCandidate, settings: SubmitterSettings, ledger: Ledger
) -> SubmitDecision | None:
    """The reason to skip a candidate that needs no look at the queue, if there is one."""
    if candidate.problem:
        detail = f"{candidate.place}: {candidate.problem}"
        return SubmitDecision("skip", "bad_candidate", detail=detail)
    text = unicodedata.normalize("NFKC", f"{unquote(candidate.address)} {candidate.name}")
    for rule, pattern in settings.banned.items():
        if re.search(pattern, text, re.IGNORECASE):
            return SubmitDecision("skip", f"banned:{rule}", candidate.key)
    if ledger.holds(candidate.key):
        return SubmitDecision("skip", "duplicate", candidate.key)
    if candidate.skip_reason:
        return SubmitDecision("skip", "pending_filter", candidate.key, detail=candidate.skip_reason)
    return None


def admit(key: str, queue: QueueView, ledger: Ledger, threshold: int) -> SubmitDecision | int:
    """The depth, if there is room and the model is new. A full queue holds the cycle."""
    depth = ledger.depth(queue)
    if depth >= threshold:
        raise Hold(f"queue>={threshold}", queue_before=depth)
    if queue.lists(key):
        return SubmitDecision("skip", "duplicate", key, queue_before=depth)
    return depth


def failed_add(error: Exception) -> tuple[Action, str]:
    """Only an error that proves that no task was made is a rejection."""
    if not isinstance(error, PortError):
        return "unknown", "submit_error"
    if isinstance(error, Rejected):
        unsent = type(error) is Unavailable
        return "rejected", "transport_error" if unsent else "task_add_response"
    answered = isinstance(error, TaskApiError | MalformedTaskReply)
    return "unknown", "task_add_response" if answered else "transport_error"
