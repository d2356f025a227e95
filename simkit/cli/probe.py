"""`simkit probe`."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from simkit.cli.exit_codes import ExitCode
from simkit.cli.options import Json, Model, available_cores, finish
from simkit.cli.output import Output
from simkit.cli.probe_settings import ProbeSettings, resolve_probe
from simkit.cli.unconfined import Unconfined
from simkit.errors import InputError
from simkit.kernel.wallclock import Real
from simkit.probe import tokens
from simkit.probe.cases import ProbeCase
from simkit.probe.invocation import Invocation
from simkit.probe.pacing import MAX_JOBS, OutOfTime
from simkit.probe.prober import THE_REST, Prober
from simkit.probe.simulated import SimulatedProber
from simkit.probe.simulated_fit import ADVICE, CannotSimulate, NotPython
from simkit.probe.target import Target
from simkit.report.baseline import Baseline
from simkit.report.results import ScenarioResult


def probe(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND", help="Your deploy command, as it is, after --."),
    ] = None,
    down: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="The command that removes it all, in quotes."),
    ] = None,
    simulate: Annotated[
        bool | None,
        typer.Option("--simulate/--real", help="Insist on the simulator, or on real processes."),
    ] = None,
    vendor: Annotated[
        str | None,
        typer.Option(metavar="V", help="Your module:Class, or a name to set its SDK's address."),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Set a variable; {url} is the fakes' address. A bare NAME passes yours on.",
        ),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST:PORT", help="Let the command reach this real address."),
    ] = None,
    settings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In place of [tool.simkit.probe].")
    ] = None,
    until_quiet: Annotated[
        bool, typer.Option("--until-quiet", help="It is a daemon: stop it once it stops writing.")
    ] = False,
    quiet_for: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="How long a daemon must not write. The default is 3."),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="For each real run. The default is 120 or two boots."),
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="10m", help="Search this long at most: 30s, 10m, 2h.")
    ] = None,
    time_scale: Annotated[
        float | None,
        typer.Option(metavar="X", help="Seconds in the world for each real one. The default is 1."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=MAX_JOBS, metavar="N", help="Real attempts at once.")
    ] = None,
    schedules: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Further schedules to simulate. The default is 8."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="S", help="The same seed gives the same schedules.")
    ] = None,
    replay: Annotated[
        str | None, typer.Option(metavar="TOKEN", help="Try only this finding, on this command.")
    ] = None,
    model: Model = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Findings that do not fail the probe.")
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Add what is found to the baseline.")
    ] = False,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="For reports. The default is reports/latest.")
    ] = None,
    json: Json = False,
    unconfined: Unconfined = False,
) -> None:
    """Try faults on your deploy command, with no test code."""

    def work() -> ExitCode:
        chosen = resolve_probe(
            settings,
            command=command or None,
            down=down,
            simulate=simulate,
            vendor=vendor,
            env=env,
            allow=allow,
            until_quiet=until_quiet or None,
            quiet_for=quiet_for,
            timeout=timeout,
            time=time,
            time_scale=time_scale,
            jobs=jobs,
            schedules=schedules,
            seed=seed,
            model=model,
            baseline=baseline,
            out=out,
        )
        output = Output(Path(chosen.out), json)
        if replay is None or baseline or accept:
            output.baseline = Baseline.from_flags(chosen.baseline, accept=accept)
        return run_probe(chosen.invocation(), replay, chosen, output)

    finish(work)


def replay_probe(token: str, subject: str | None, model: str | None, output: Output) -> ExitCode:
    """For `simkit replay`, which takes the command from the token."""
    if subject is not None:
        raise InputError("a probe has no subject. For another command, use simkit probe --replay")
    invocation = tokens.agreed_command(tokens.decode(token).invocation)
    return run_probe(invocation, token, ProbeSettings(model=model), output)


def run_probe(
    invocation: Invocation, token: str | None, settings: ProbeSettings, output: Output
) -> ExitCode:
    """Only the faults and the model are taken from a token, and neither runs any code."""
    found = None if token is None else tokens.decode(token)
    with output.user_code():
        target = Target(invocation, settings.model or (found.model if found else None))
    output.prepare()

    def work() -> None:
        if found is None:
            _search_in_time(target, settings, output)
        elif isinstance(found.case, ProbeCase):
            with Prober(target, output.add, output.progress) as prober:
                prober.replay(found.case)
        else:
            try:
                with _simulator(
                    target, output, math.inf, insists=True, is_replay=True
                ) as simulator:
                    simulator.replay(found.case)
            except CannotSimulate as why:
                raise InputError(f"the token is for the simulator, and {why}") from None

    return output.run(work)


def _search_in_time(target: Target, settings: ProbeSettings, output: Output) -> None:
    """Unlike a check, a probe has an end, so one that does not get there is no pass."""
    try:
        _search(target, settings, output, Real.monotonic() + settings.limit_s)
    except OutOfTime as when:
        output.begin_batch()
        output.add(ScenarioResult.of_note(THE_REST, f"the time ran out {when}. Raise --time"), 0)


def _search(target: Target, settings: ProbeSettings, output: Output, deadline_s: float) -> None:
    # The variables that --vendor sets name a real port.
    if settings.simulate or (settings.simulate is None and target.vendor is None):
        try:
            with _simulator(
                target, output, deadline_s, insists=bool(settings.simulate)
            ) as simulator:
                simulator.probe(settings.schedules, settings.seed)
            return
        except CannotSimulate as why:
            reason = target.redacted(str(why))
            if settings.simulate:
                raise InputError(f"the simulator cannot run it: {reason}\n{ADVICE}") from None
            if not isinstance(why, NotPython):
                output.say(f"It runs as a real process, since the simulator cannot: {reason}")
            output.begin_batch()
    with Prober(target, output.add, output.progress, deadline_s) as prober:
        prober.probe(available_cores(), settings.jobs)


@contextlib.contextmanager
def _simulator(
    target: Target, output: Output, deadline_s: float, *, insists: bool, is_replay: bool = False
) -> Iterator[SimulatedProber]:
    """What the program prints is shown only in a replay, and never among the JSON."""
    with (
        open(os.devnull, "w", encoding="utf-8", errors="replace") as nowhere,
        contextlib.redirect_stdout(printed := sys.stderr if is_replay else nowhere),
        contextlib.redirect_stderr(printed),
        SimulatedProber(target, output.add, output.progress, deadline_s, insists) as simulator,
    ):
        yield simulator
