"""The stock ssh, scp and rsync. They succeed while the fake machine that they name answers."""

from __future__ import annotations

import contextlib
import functools
import getopt
import math
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from simkit.fakes.commands.remote import phase_ending, phase_followed
from simkit.fakes.commands.runner import CONNECTION_FAILED
from simkit.fakes.machines.reach import machine_at, reach
from simkit.fakes.machines.rental import Rental
from simkit.fakes.programs import shell_syntax
from simkit.fakes.programs.result import Result
from simkit.fakes.programs.ssh_options import SshCommand, parse_copy, parse_ssh, split_remote
from simkit.fakes.programs.tunnels import Tunnel
from simkit.fakes.services import Services
from simkit.kernel.children import stdio
from simkit.kernel.children.child import Child, Program
from simkit.kernel.context import real_world, running
from simkit.kernel.net import names
from simkit.kernel.net.descriptors import table_of
from simkit.kernel.net.network import network_of
from simkit.kernel.objects import SimProcess, SimThread
from simkit.ports.commands import Command

_VERSIONS = {
    "ssh": Result(0, b"", b"OpenSSH_9.6p1, OpenSSL 3.0.13 30 Jan 2024\n"),
    "rsync": Result(0, b"rsync  version 3.2.7  protocol version 31\n"),
}
_MAX_HOPS = 8
_HANDSHAKE_TRIPS = 4
# A vendor can take a machine away on a timer of its own, with no event to hear.
_LOOK_AGAIN_S = 600


class _Failure(Exception):
    """ssh prints it, and exits with 255."""


@dataclass(frozen=True)
class Stock:
    run: Callable[[], Result]
    connects: bool = False
    has_effect: bool = False
    forwards: bool = False


class Ssh:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._kernel = services.kernel
        self._masters: dict[str, SimProcess] = {}  # By control path.
        self._tunnels: dict[int, tuple[Tunnel, SimProcess]] = {}  # By local port.
        self._uploads: dict[tuple[Rental, str], bytes] = {}  # By machine and file name.
        self._sessions: list[SimThread] = []
        for kind in ("effect", "fault"):
            listeners = self._kernel.listeners.setdefault(kind, [])
            listeners.append(lambda event: self._kernel.wake_all(self._sessions))

    def program(self, name: str, argv: list[str]) -> Stock | None:
        """None for a copy that involves no other machine."""
        if argv[1:] in (["-V"], ["--version"]) and name in _VERSIONS:
            return Stock(lambda: _VERSIONS[name])
        try:
            command, paths = (
                (parse_ssh(argv[1:]), []) if name == "ssh" else parse_copy(name, argv[1:])
            )
        except (getopt.GetoptError, ValueError) as error:
            return Stock(functools.partial(Result.failure, CONNECTION_FAILED, f"{name}: {error}"))
        if name == "ssh":
            work = functools.partial(self._ssh, command)
            connects = bool(command.destination) and not {"O", "G"} & set(command.flags)
            is_brief = not (command.forwards or {"N", "f"} & set(command.flags))
        elif remotes := [it for it, _ in map(split_remote, paths) if it]:
            command.aim(remotes[0])
            work = functools.partial(self._copy, name, command, paths)
            connects = is_brief = True
        else:
            return None
        run = functools.partial(_reporting, command, work)
        return Stock(run, connects, is_brief, bool(command.forwards))

    def _ssh(self, command: SshCommand) -> Result:
        if not command.destination:
            raise _Failure("usage: ssh [options] destination [command [argument ...]]")
        command.read_configuration()
        if "G" in command.flags:
            shown = {"port": "22", **command.options, "hostname": command.host}
            return Result(0, "".join(f"{key} {it}\n" for key, it in shown.items()).encode())
        path = command.control_path
        if "O" in command.flags and command.flags["O"] != "forward":
            return self._control(command.flags["O"], path)
        machine = self._connect(command)
        tunnels = self._listen(command, machine)
        session = functools.partial(
            self._session, command, machine, tunnels, self._kernel.clock.now
        )
        if {"f", "O"} & set(command.flags):
            holder = self._in_background(session, tunnels)
        else:
            holder = running().process
        self._tunnels.update((tunnel.port, (tunnel, holder)) for tunnel in tunnels)
        may_lead = command.options.get("controlmaster", "no") != "no" or "M" in command.flags
        if may_lead and "N" in command.flags and path:
            self._masters[path] = holder
            with contextlib.suppress(OSError):
                # What was there before is not the run's to remove.
                Path(path).touch(exist_ok=False)
                holder.on_death.append(functools.partial(_remove, path))
        return session() if holder is running().process else Result()

    def _control(self, request: str, path: str | None) -> Result:
        master = self._masters.get(path or "")
        if master is None or master.dead:
            raise _Failure(f"Control socket connect({path}): No such file or directory")
        if request == "exit":
            master.kill()
            return Result(0, b"", b"Exit request sent.\r\n")
        return Result(0, b"", f"Master running (pid={master.pid})\r\n".encode())

    def _in_background(self, session: Callable[[], Result], tunnels: list[Tunnel]) -> SimProcess:
        def main() -> None:
            with contextlib.suppress(_Failure):
                session()

        with open(os.devnull, "r+b") as nothing:
            program = Program("ssh", main, is_faultable=bool(tunnels))
            daemon = Child(program, [nothing.fileno()] * 3).process
        daemon.group = daemon.session = daemon.pid
        for tunnel in tunnels:
            table_of(self._kernel).share(tunnel.listener.fileno(), daemon)
        return daemon

    def _connect(self, command: SshCommand, hops: int = 0) -> Rental:
        if hops > _MAX_HOPS:
            raise _Failure("jumphost loop")
        before, host = None, command.host
        if hop := command.previous_hop():
            hop.read_configuration()
            before = self._connect(hop, hops + 1)
        port, model = command.port, self._services.model
        link, state = self._services.links.get("machines"), None
        if host == "localhost" or names.is_local(host):
            tunnel, holder = self._tunnels.get(port, (None, None))
            machine = before or (tunnel.machine if tunnel and holder and not holder.dead else None)
            state = None if machine else "refused"
        else:
            machine = machine_at(getattr(link and link.backend, "rentals", {}), host)
        if machine is not None:
            cut = network_of(self._kernel).cuts.in_the_way(machine.public_ip, port)
            state = cut or reach(machine, self._kernel.clock.now)
        elif state is None and not names.numeric(host):
            raise _Failure(f"ssh: Could not resolve hostname {host}: Name or service not known")
        if machine is not None and state == "open":
            time.sleep(_HANDSHAKE_TRIPS * 2 * model.latency.typical_s)
            return machine
        if state == "refused":
            time.sleep(2 * model.latency.typical_s)
            raise _Failure(f"ssh: connect to host {host} port {port}: Connection refused")
        time.sleep(command.connect_timeout_s or model.commands.connect_timeout_s)
        raise _Failure(f"ssh: connect to host {host} port {port}: Connection timed out")

    def _listen(self, command: SshCommand, machine: Rental) -> list[Tunnel]:
        tunnels, unlinks = [], command.options.get("streamlocalbindunlink") == "yes"
        for forward in command.forwards:
            try:
                tunnels.append(Tunnel(forward, machine, replaces_file=unlinks))
            except ValueError as error:
                raise _Failure(error) from None
            except OSError as error:
                said = f"bind: {os.strerror(error.errno or 0)}\nCould not request local forwarding."
                if command.options.get("exitonforwardfailure") == "yes":
                    raise _Failure(said) from None
                stdio.write(running().process, 2, f"{said}\n".encode())
        return tunnels

    def _session(
        self, command: SshCommand, machine: Rental, tunnels: list[Tunnel], opened_s: float
    ) -> Result:
        for tunnel in tunnels:
            tunnel.start()
        hold = functools.partial(self._hold, machine, opened_s)
        text, model = " ".join(command.words), self._services.model.commands
        if {"N", "W", "O"} & set(command.flags):
            hold(math.inf)
        if phase := phase_followed(Command(("ssh", text)), model):
            end_s, status = phase_ending(machine, phase, model)
            hold(end_s - self._kernel.clock.now)
            return Result(status)
        # With no command, the remote shell reads its input to the end.
        steps = _plain_steps(text) if text else [("", ["cat"])] if tunnels else []
        status = 0
        for condition, (name, *words) in steps:
            if condition == ("&&" if status else "||"):
                continue
            if name == "exit":
                return Result(int(words[0]) % 256 if words else status)
            status = int(name == "false")
            if name == "echo":
                stdio.write(running().process, 1, os.fsencode(" ".join(words) + "\n"))
            elif name == "sleep":
                hold(float(words[0]))
            elif name == "cat":
                self._hold_for_input(hold)
        hold(0)
        return Result(status)

    def _hold_for_input(self, hold: Callable[..., None]) -> None:
        ended: list[bool] = []

        def read() -> None:
            with contextlib.suppress(OSError):
                sys.stdin.buffer.read()
            ended.append(True)
            self._kernel.wake_all(self._sessions)

        threading.Thread(target=read, daemon=True).start()
        hold(math.inf, ended)

    def _hold(
        self, machine: Rental, opened_s: float, seconds: float, ended: list[bool] | None = None
    ) -> None:
        """Stay connected for that long, or until `ended` is filled."""
        clock = self._kernel.clock
        until_s = clock.now + seconds

        def is_down() -> bool:
            return clock.now >= machine.goes_down_s(opened_s)

        while not (is_down() or ended) and (left_s := round(until_s - clock.now, 6)) > 0:
            left_s = min(left_s, machine.goes_down_s(opened_s) - clock.now, _LOOK_AGAIN_S)
            what = f"its session on {machine.id} to end"
            self._kernel.wait(
                running(), lambda: is_down() or bool(ended), self._sessions, what, left_s
            )
        if is_down():
            raise _Failure(f"Connection to {machine.public_ip} closed by remote host.")

    def _copy(self, name: str, command: SshCommand, paths: list[str]) -> Result:
        """A machine keeps the files that it is sent, by name. Any other file there is empty."""
        command.read_configuration()
        machine = self._connect(command)
        *sources, (to_remote, target) = map(split_remote, paths)
        try:
            for is_remote, source in sources:
                file = os.path.basename(source)
                if not is_remote and not os.path.isdir(source):
                    content = Path(source).read_bytes()
                    for stored in (file, os.path.basename(target)):
                        self._uploads[machine, stored] = content
                elif is_remote and not to_remote and file.strip(".") and "*" not in file:
                    path = Path(target, file) if os.path.isdir(target) else Path(target)
                    path.write_bytes(self._uploads.get((machine, file), b""))
        except OSError as error:
            said = f"{name}: {error.filename}: {error.strerror}"
            return Result.failure(23 if name == "rsync" else 1, said)
        return Result()


def _plain_steps(text: str) -> list[tuple[str, list[str]]]:
    """A remote command's steps, if all that it does is to print, wait and exit. Otherwise none."""
    try:
        script = shell_syntax.parse(text)
    except shell_syntax.UnsupportedSyntax:
        return []
    steps = []
    for job in script:
        for pipeline in job.pipelines:
            first, *more = pipeline.commands
            words = [it for word in first.words if (it := shell_syntax.literal(word)) is not None]
            is_odd = more or job.in_background or pipeline.is_negated or first.redirections
            is_known = re.fullmatch(
                r"echo( [^-].*)?|true|false|cat|exit( \d+)?|sleep \d+(\.\d+)?", " ".join(words)
            )
            if is_odd or len(words) < len(first.words) or not is_known:
                return []
            steps.append((pipeline.condition, words))
    return steps


def _reporting(command: SshCommand, work: Callable[[], Result]) -> Result:
    try:
        return work()
    except (_Failure, getopt.GetoptError, ValueError) as failure:
        if "E" not in command.flags:
            return Result.failure(CONNECTION_FAILED, str(failure))
        with contextlib.suppress(OSError), open(command.flags["E"], "ab") as log:
            log.write(os.fsencode(f"{failure}\n"))
        return Result(CONNECTION_FAILED)


def _remove(path: str) -> None:
    with real_world(), contextlib.suppress(OSError):
        os.remove(path)
