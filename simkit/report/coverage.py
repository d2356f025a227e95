"""Which faults struck which calls, and which handlers ran, over all the scenarios of a command."""

from collections.abc import Sequence
from dataclasses import dataclass

from simkit.engine.shards import add_counts, add_handlers
from simkit.report.results import ScenarioResult


@dataclass(frozen=True)
class CoverageRow:
    operation: str
    injected: dict[str, int]
    missed: list[str]  # Faults that could have been injected there, and never were.

    @property
    def was_called(self) -> bool:
        return bool(self.injected or self.missed)


def handlers_of(results: Sequence[ScenarioResult]) -> dict[str, bool]:
    """Each `except` clause of the user's, and whether any scenario reached it."""
    handlers: dict[str, bool] = {}
    for result in results:
        add_handlers(handlers, result.outcome.handlers)
    return handlers


def coverage_rows(results: Sequence[ScenarioResult]) -> list[CoverageRow]:
    table: dict[str, dict[str, int]] = {}
    for result in results:
        for operation, counts in result.outcome.coverage.items():
            add_counts(table.setdefault(operation, {}), counts)
    return [
        CoverageRow(
            operation,
            {fault: count for fault, count in sorted(counts.items()) if count},
            sorted(fault for fault, count in counts.items() if not count),
        )
        for operation, counts in sorted(table.items())
    ]
