"""What the command is given, and what is left when it has ended."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from simkit.errors import InputError
from simkit.probe import workspace
from simkit.probe.cases import TWICE_OVER
from simkit.probe.process import SupervisedProcess
from simkit.probe.workspace import Workspace

ASK_THE_PROXY = """
    link = socket.create_connection(("127.0.0.1", int(os.environ["HTTPS_PROXY"].split(":")[2])))
    link.sendall(b"CONNECT {host}:443 HTTP/1.1\\r\\n\\r\\n")
    assert link.recv(12) == b"HTTP/1.1 403"
"""


def eventually(predicate):
    deadline_s = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_the_command_gets_nothing_of_the_users(project, monkeypatch):
    for name in ("DIGITALOCEAN_TOKEN", "AWS_SECRET_ACCESS_KEY", "PASSED"):
        monkeypatch.setenv(name, "users-own-value")
    for name in (".env", ".env.local", ".env-prod", ".env_ci", "prod.env", "settings.toml"):
        (project.folder / name).write_text("A=1")
    server = socket.create_server(("127.0.0.1", 0))
    script = f"""
        seen = [dict(os.environ), sorted(os.listdir()), os.listdir(os.environ["HOME"]), os.getcwd()]
        socket.create_connection({server.getsockname()}).sendall(json.dumps(seen).encode())
        listed(), sys.exit(os.environ["PASSED"])
    """
    env = ("API={url}/x", "PASSED", f"HERE={project.folder}/a")
    with server:
        assert project.probe(script, env=env, allow=(f"localhost:{server.getsockname()[1]}",)) == 3
        with server.accept()[0] as link, link.makefile() as sent:
            environ, files, home, folder = json.load(sent)
    assert [name for name, value in environ.items() if value == "users-own-value"] == ["PASSED"]
    assert (environ["API"], environ["HERE"]) == (environ["SIMKIT_URL"] + "/x", f"{folder}/a")
    assert files == ["deploy.py", "settings.toml"]
    assert {".aws", ".config", ".kube", ".lambda_cloud", ".runpod"} <= set(home)
    assert not os.path.exists(folder)
    assert "| <PASSED>" in project.notes


def test_another_host_is_refused_and_listed_and_the_probe_goes_on(project):
    assert (
        project.probe(ASK_THE_PROXY.format(host="updates.invalid") + "    create()", TWICE_OVER)
        == 1
    )
    assert set(project.findings) == {"escape:clean:1p", "one-live-per-name:twice-over:2p"}
    assert "connect to updates.invalid:443" in project.findings["escape:clean:1p"]["message"]
    assert "refused: updates.invalid" in project.notes


def test_a_command_that_makes_no_request_is_told_how_to(project):
    with pytest.raises(InputError, match=r"(?s)never reached.*--env.*\| hello"):
        project.probe("print('hello')")


def test_a_run_has_a_time_limit(project):
    assert project.probe("create(); time.sleep(3600)", timeout=3) == 3
    assert "time limit" in project.notes


@pytest.mark.parametrize("setting", ["1A=x", "=x", "SIMKIT_NEVER_SET"])
def test_a_bad_variable_is_refused(project, setting):
    with pytest.raises(InputError, match="--env"):
        project.probe("", env=(setting,))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only the process group is ended")
@pytest.mark.parametrize("ending", ["exit 7", "sleep 3600"])
def test_even_a_child_that_detaches_is_ended(tmp_path, ending):
    script = f"(setsid sh -c 'echo $$ >a; mv a pid; exec sleep 3600' &); until [ -e pid ]; do :; done; {ending}"  # noqa: E501
    process = SupervisedProcess(
        ["sh", "-c", script], tmp_path, {"PATH": os.environ["PATH"]}, None, {}
    )
    eventually((tmp_path / "pid").exists)
    if ending == "exit 7":
        eventually(lambda: process.exit_code == 7)
    process.close()
    assert is_gone(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_command_does_not_outlive_simkit(project, tmp_path, how):
    project.write("open(f'{os.getpid()}.pid', 'w'); time.sleep(3600)")
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "simkit", "probe", "--vendor", "digitalocean", "--"]
    with subprocess.Popen(
        [*command, *project.command], env=os.environ | {"TMPDIR": str(scratch)}
    ) as simkit:
        eventually(lambda: any(scratch.rglob("*.pid")))
        pid = int(next(scratch.rglob("*.pid")).stem)
        simkit.send_signal(how)
    eventually(lambda: is_gone(pid))
    if how == signal.SIGTERM:
        assert (simkit.returncode, list(scratch.iterdir())) == (130, [])


def test_links_in_the_copy_do_not_lead_back_and_packages_are_not_copied(tmp_path):
    folder = tmp_path / "project"
    (folder / "venv").mkdir(parents=True)
    (folder / "venv/pyvenv.cfg").touch()
    (folder / "state").write_text("old")
    (folder / "link").symlink_to(folder / "state")
    (folder / "out").symlink_to("../neighbour")
    os.mkfifo(folder / "pipe")
    with Workspace(folder).scratch() as scratch:
        (scratch.folder / "link").write_text("new")
        assert (scratch.folder / "state").read_text() == "new"
        assert (scratch.folder / "venv").readlink() == folder / "venv"
        assert (scratch.folder / "out").readlink() == tmp_path / "neighbour"
        assert scratch.moved(f"--a={folder}/a {folder}2") == f"--a={scratch.folder}/a {folder}2"
    assert (folder / "state").read_text() == "old"


def test_a_folder_too_large_to_copy_is_refused(tmp_path):
    with open(tmp_path / "weights", "wb") as file:
        file.truncate(workspace.MAX_BYTES + 1)
    with pytest.raises(InputError, match="500 MiB"):
        Workspace(tmp_path)
