"""A probe's tokens, and the rule that one runs nothing that the user has not agreed to."""

import io
import json
import random
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from simkit.cli.output import Output
from simkit.cli.probe import replay_probe, run_probe
from simkit.cli.probe_settings import ProbeSettings
from simkit.engine import token
from simkit.errors import InputError
from simkit.probe import tokens
from simkit.probe.cases import TWICE_OVER, ProbeCase
from simkit.probe.invocation import Answer, Invocation

SAMPLE = (Path(__file__).parent.parent / "samples/probe-token-v1.txt").read_text()


class Terminal(io.StringIO):
    def isatty(self):
        return True


def replay(project, invocation):
    text = tokens.encode(tokens.Replay(invocation, TWICE_OVER, "default"))
    return replay_probe(text, None, None, Output(project.out, False))


def test_a_finding_replays_and_then_checks_the_fix(project):
    project.probe("create()", ProbeCase.named("probe/kill-after@machines.create"))
    (found,) = project.findings.values()
    command = [sys.executable, "-m", "simkit", "replay", found["token"], "--json"]
    again = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    assert again.returncode == 1
    assert json.loads(again.stdout)["scenarios"][1]["failures"][0]["id"] == found["id"]
    project.write("listed() or create()")
    assert replay_probe(found["token"], None, None, Output(project.out, False)) == 0


@pytest.mark.parametrize(
    "change", ["command", "env", "vendor", "allow", "down", "answers", "folder"]
)
def test_agreement_covers_only_the_very_same_command(project, tmp_path, monkeypatch, change):
    ran = tmp_path / "ran"
    (project.folder / "cloud.py").write_text(f"open({str(ran)!r}, 'w')")
    agreed = Invocation("digitalocean", ("touch", str(ran)))
    tokens.remember(tokens.encode(tokens.Replay(agreed, TWICE_OVER, "default")))
    changes = {"command": (*agreed.command, "b"), "env": ("A=1",), "vendor": "cloud.py:Cloud"}
    changes |= {"allow": ("localhost:1",), "down": "true", "answers": (Answer("http://a.test"),)}
    if change == "folder":
        monkeypatch.chdir(tmp_path)
    other = msgspec.structs.replace(agreed, **{k: v for k, v in changes.items() if k == change})
    with pytest.raises(InputError, match=r"(?s)not probed.*--replay TOKEN -- touch"):
        replay(project, other)
    assert not ran.exists()


@pytest.mark.parametrize(("answer", "agrees"), [("y\n", True), ("\n", False), ("", False)])
def test_a_terminal_is_shown_the_command_and_asked(project, monkeypatch, answer, agrees):
    monkeypatch.setattr(sys, "stdin", Terminal(answer))
    monkeypatch.setattr(sys, "stderr", shown := Terminal())
    with pytest.raises(InputError, match="never reached" if agrees else "nothing was run"):
        replay(project, Invocation("digitalocean", ("echo", "\x1b[2K\n\u202e")))
    assert r"-- echo '\x1b[2K\n\u202e'" in shown.getvalue()


def test_a_command_too_long_to_read_cannot_be_agreed_to(project, monkeypatch):
    monkeypatch.setattr(sys, "stdin", Terminal("y\n"))
    monkeypatch.setattr(sys, "stderr", Terminal())
    with pytest.raises(InputError, match="too long to show"):
        replay(project, Invocation("digitalocean", ("echo", " " * 5000)))


def test_probe_takes_only_the_fault_from_a_token(project):
    project.write("listed() or create()")
    invocation = Invocation("digitalocean", project.command)
    assert run_probe(invocation, SAMPLE, ProbeSettings(), Output(project.out, False)) == 0
    assert project.scenarios[1]["name"] == "probe/lost-reply@machines.create/reset"


def test_any_token_is_read_or_refused_clearly():
    draw, sample = random.Random(1), token.decode(SAMPLE)
    values = [None, -1, 0, 1e300, "", "\0", "fault", "clean", [], ["\0"], {}, True]
    pieces = ["second-run/", "error@", "lost-reply@", "pause@", "a.b", "#0", "#2", "/504", "clean"]
    pieces += ["+", "+next-run/", "down/", "abandoned/", "sigint@a.b", "/reset"]
    refused = 0
    for _ in range(500):
        change = {draw.choice(Invocation.__struct_fields__): draw.choice(values)}
        inputs = {"invocation": sample.inputs["invocation"] | change}
        name = "probe/" + "".join(draw.choices(pieces, k=draw.randrange(5)))
        changed = draw.choice([{"inputs": inputs}, {"scenario": name}])
        text = token.encode(msgspec.structs.replace(sample, **changed))
        try:
            found = tokens.decode(text)
        except InputError:
            refused += 1
        else:
            assert found.case.name == token.decode(text).scenario
            assert "\0" not in found.invocation.command_line()
    assert 0 < refused < 500
