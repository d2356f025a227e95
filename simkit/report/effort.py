"""How much a search tried, which is all that a pass is worth."""

from collections.abc import Sequence
from dataclasses import dataclass

from simkit.engine.outcome import Outcome
from simkit.report.units import counted


@dataclass(frozen=True)
class Effort:
    scenarios_cut_short: int  # Those that made fewer runs than they ask for.
    runs_short: int
    fault_pairs: int  # Of a fault and an operation at which it could have fired.
    fault_pairs_struck: int

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> "Effort":
        missing = [it.default_runs - it.runs for it in outcomes if it.runs < it.default_runs]
        counts = [
            ((operation, fault), count)
            for outcome in outcomes
            for operation, faults in outcome.coverage.items()
            for fault, count in faults.items()
        ]
        injected = {pair for pair, count in counts if count}
        return cls(len(missing), sum(missing), len(dict(counts)), len(injected))


def remarks(outcomes: Sequence[Outcome]) -> str:
    """What follows the number of runs. It is empty if there is nothing to add."""
    effort, text = Effort.of(outcomes), ""
    if short := [it for it in outcomes if it.runs < it.default_runs]:
        made, asked = sum(it.runs for it in short), sum(it.default_runs for it in short)
        who = f"{len(short):,} " if len(outcomes) > 1 else ""
        text += f"; {who}cut short at {made:,} of {counted(asked, 'run')}"
    if effort.fault_pairs:
        pairs = counted(effort.fault_pairs, "pair")
        text += f"; tried {effort.fault_pairs_struck:,} of {pairs} of fault and call"
    return text


def effort_line(*outcomes: Outcome) -> str:
    """Such as "5 runs; cut short at 5 of 200 runs; tried 3 of 12 pairs of fault and call"."""
    return counted(sum(it.runs for it in outcomes), "run") + remarks(outcomes)
