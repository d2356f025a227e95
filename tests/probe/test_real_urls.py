"""Commands that name the vendors' real hosts, and the settings that answer other hosts."""

import shutil
import textwrap

import pytest
import trustme

from simkit.cli.probe_settings import resolve_probe
from simkit.errors import InputError
from simkit.probe import tokens
from simkit.probe.cases import TWICE_OVER, ProbeCase
from simkit.probe.invocation import Invocation
from tests.probe.offline import simkit

CREATE = """curl -fsS -H "Authorization: Bearer $DIGITALOCEAN_TOKEN" {flags} \\
    -d '{{"name": "a", "size": "gpu-h100x1-80gb", "image": "i"}}' \\
    https://api.digitalocean.com/v2/droplets"""
DUPLICATE = "one-live-per-name:twice-over:2p"
SETTINGS = """
[tool.simkit]
baseline = "accepted.toml"

[tool.simkit.probe]
command = "sh deploy.sh"

[[tool.simkit.probe.answers]]
url = "https://hooks.example.com/deploys/*"
method = "POST"
json = { ok = true }

[[tool.simkit.probe.programs]]
name = "ssh"
output = "it's up"
"""
pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl")


def only(case):
    return ["--replay", tokens.encode(tokens.Replay(Invocation(None, ("a",)), case, "auto"))]


def probe(project, script, case=TWICE_OVER):
    (project.folder / "deploy.sh").write_text(textwrap.dedent(script))
    return simkit(project.folder, "probe", *only(case), "--", "sh", "-e", "deploy.sh")


@pytest.mark.parametrize("flags", ["", "--noproxy '*'"])
def test_a_lost_reply_breaks_the_connection_with_or_without_the_proxy(project, flags):
    script = CREATE.format(flags=flags) + " || " + CREATE.format(flags=flags)
    probed = probe(project, script, ProbeCase.named("probe/lost-reply@machines.create/reset"))
    assert list(probed.findings) == ["one-live-per-name:lost-reply@machines.create:1p"]


def test_a_client_that_keeps_its_own_roots_is_told_why_it_failed(project):

    trustme.CA().cert_pem.write_to_path(project.folder / "ca.crt")
    probed = probe(project, CREATE.format(flags="--cacert ca.crt"))
    assert probed.code == 3
    assert "api.digitalocean.com refused the probe's certificate" in probed.said


@pytest.mark.parametrize("flags", ["", "--noproxy '*'"])
def test_any_other_host_is_refused_and_listed(project, flags):
    probed = probe(project, f"curl -fsS {flags} https://hooks.example.com/a")
    assert "connect to hooks.example.com:443" in probed.findings["escape:clean:1p"]["message"]
    assert "[[tool.simkit.probe.answers]]" in probed.said


def test_settings_answer_a_host_stand_in_for_a_program_and_name_the_baseline(project):
    (project.folder / "pyproject.toml").write_text(SETTINGS)
    (project.folder / "deploy.sh").write_text(
        f"""set -e
        test "$(curl -fsS -d a https://hooks.example.com/deploys/1)" = '{{"ok":true}}'
        test "$(ssh trainer uptime)" = "it's up"
        {CREATE.format(flags="")}"""
    )
    assert "there is no baseline accepted.toml" in simkit(project.folder, "probe").said
    assert simkit(project.folder, "probe", "--accept").code == 0
    assert DUPLICATE in (project.folder / "accepted.toml").read_text()
    again = simkit(project.folder, "probe")
    assert (again.code, again.findings) == (0, {})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("dwon = 'a'", "unknown key dwon.*down"),
        ("timeout = 0", "timeout"),
        ("[[answers]]\nurl = 'example.com'", "must start with http"),
        ("[[answers]]\nurl = 'http://a.test:x'", r"answers\[0\]"),
        ("[[answers]]\nurl = 'http://localhost:5000'", "under allow"),
        ("[[answers]]\nurl = 'http://a.test'\njson = 2026-01-01", "date"),
        ("[[programs]]\nname = '../ssh'", r"programs\[0\].name"),
        ("[[files]]\npath = '~/../a'\ntext = ''", "below ~"),
        ("[[files]]\npath = '/a'\ntext = ''", "below ~"),
        ("format = 2", "has format 2"),
    ],
)
def test_a_bad_setting_is_refused_with_its_place(project, text, words):
    (file := project.folder / "probe.toml").write_text(text)
    with pytest.raises(InputError, match=f"probe.toml.*{words}"):
        resolve_probe(file, quiet_for=None, timeout=None, time_scale=None)
