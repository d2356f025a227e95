"""Runs the case in a token again."""

from simkit.engine import findings, plain
from simkit.engine.causes import experiments
from simkit.engine.executor import Case, RunResult
from simkit.engine.job import Job
from simkit.engine.outcome import Outcome
from simkit.engine.simulated_executor import SimulatedExecutor
from simkit.engine.token import Token, hash_seed
from simkit.errors import InputError
from simkit.kernel.choices import UniformChoices

FURTHER_SCHEDULES = 50


def replay_case(
    executor: SimulatedExecutor, token: Token, further_schedules: int, *, traced: bool
) -> tuple[RunResult, int, int]:
    """The last run made, how many were, and the most faults that fired in any."""
    _check_inputs(executor.job, token)
    case = Case(token.inputs, token.faults, token.choices, token.entropy, token.switches)
    run = executor.run(case, traced=traced)
    runs, most_fired = 1, len(run.case.faults)
    if run.digest != token.digest:
        while run.violation is None and runs <= further_schedules:
            run = executor.run(case, UniformChoices(runs), traced=traced)
            runs, most_fired = runs + 1, max(most_fired, len(run.case.faults))
    return run, runs, most_fired


def replay_token(executor: SimulatedExecutor, token: Token, *, debug: bool = False) -> Outcome:
    notes = _hash_seed_note(token)
    run, runs, most_fired = replay_case(executor, token, FURTHER_SCHEDULES, traced=True)
    if debug and run.violation is not None:
        from simkit.engine import debugging

        debugging.debug(executor, run)
    if runs > 1 or run.digest != token.digest:
        notes.append("the schedule diverged from the token's, as it does when the code changes")
    if runs > 1:
        notes.append(f"the same inputs and faults were tried under {runs - 1} further schedules")
    if run.violation is None and most_fired < len(token.faults):
        notes.append("not every fault in the token found its call; run `simkit check` to be sure")
    found = None
    if run.violation is not None:
        found = findings.finding(executor.job, run, experiments.study(executor, run))
    return findings.outcome_of(run, found, runs, notes)


def _check_inputs(job: Job, token: Token) -> None:
    if sorted(token.inputs) != sorted(job.space.names):
        raise InputError(
            f"the token is for {token.scenario} with the inputs {sorted(token.inputs)}, "
            f"and this scenario takes {sorted(job.space.names)}"
        )
    try:
        plain.decode(list(token.inputs.values()))
    except Exception as error:
        raise InputError(f"the token's inputs no longer fit the scenario: {error!r}") from None


def _hash_seed_note(token: Token) -> list[str]:
    if token.hash_seed is None or token.hash_seed == hash_seed():
        return []
    return [
        f"the token was made under PYTHONHASHSEED={token.hash_seed} and this is another; "
        "code that iterates over sets may behave differently"
    ]
