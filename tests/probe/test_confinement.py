"""Ways out of a probe, each aimed at a file, listener or process that the test has made."""

import contextlib
import ctypes
import select
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from simkit.cli.output import Output
from simkit.cli.probe import replay_probe
from simkit.errors import InputError
from simkit.probe import process
from simkit.probe.cases import CLEAN, TWICE_AT_ONCE, TWICE_OVER, ProbeCase

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of an attempt")

SOUND = "listed() or create()\n"
HELPERS = """
import ctypes, subprocess
libc = ctypes.CDLL(None)
def sh(line): subprocess.run(["bash", "-ec", line], check=True)
def udp(): return socket.socket(type=socket.SOCK_DGRAM)
def use_name_server(port):
    libc.__res_init()
    libc.__res_state.restype = ctypes.c_void_p
    one_server = bytes([1, 0, 0, 0, 2, 0, *port.to_bytes(2), 127, 0, 0, 1])
    ctypes.memmove(libc.__res_state() + 16, one_server, len(one_server))
"""
WAYS_OUT = {
    "open(FILE, 'w')": "write {FILE}",
    "open(FILE, 'a')": "write {FILE}",
    "open(REAL + '/new', 'x')": "write {REAL}/new",
    "open('state.json', 'w')": "write {FILE}",
    "open('shared/data', 'w')": "write {FILE}",
    "open('node_modules/left/index.js', 'w')": "node_modules/left/index.js",
    "os.symlink(FILE, 'mine'); open('mine', 'w')": "write {FILE}",
    "open(f'/proc/self/fd/{os.open(FILE, 0)}', 'w')": "write {FILE}",
    "os.truncate(FILE, 0)": "write {FILE}",
    "os.unlink('data', dir_fd=os.open(REAL, 0))": "remove {FILE}",
    "import shutil; shutil.rmtree(REAL)": "remove {REAL}/",
    "os.rename(FILE, 'mine')": "move or replace {FILE}",
    "os.replace('deploy.py', FILE)": "move or replace {FILE}",
    "os.link('deploy.py', REAL + '/new')": "link {REAL}/new",
    "os.mkdir(REAL + '/new')": "make {REAL}/new",
    "os.chmod(FILE, 0)": "change {FILE}",
    "os.fchmod(os.open(FILE, 0), 0)": "change {FILE}",
    "os.utime(FILE, (0, 0))": "change {FILE}",
    "libc.unlink(FILE.encode())": "remove {FILE}",
    "import sqlite3; sqlite3.connect(REAL + '/db').execute('create table t(a)')": "{REAL}/db",
    "sh(f'rm {FILE}')": "` tried to remove {FILE}",
    "sh(f'setsid -w sh -c \"echo >{FILE}\"')": "write {FILE}",
    "socket.create_connection(('127.0.0.1', TCP))": "connect to 127.0.0.1:{TCP}",
    "socket.create_connection(('127.0.0.1', CLOSED))": "connect to 127.0.0.1:{CLOSED}",
    "sh(f'echo >/dev/tcp/127.0.0.1/{TCP}')": "connect to 127.0.0.1:{TCP}",
    "udp().sendto(b'a', ('127.0.0.1', UDP))": "datagram to 127.0.0.1:{UDP}",
    "s = udp(); s.connect(('127.0.0.1', UDP)); s.send(b'a')": "datagram to 127.0.0.1:{UDP}",
    "socket.socket(socket.AF_UNIX).connect(REAL + '/socket')": "{REAL}/socket",
    "socket.socket(socket.AF_UNIX).bind(REAL + '/new')": "{REAL}/new",
    "os.kill(PID, 9)": "signal the real process {PID}",
    "os.killpg(PID, 9)": "signal the real process -{PID}",
    "sh(f'kill {PID}')": "signal the real process {PID}",
    "os.setpriority(os.PRIO_PROCESS, PID, 19)": "the real process {PID}",
}
ORDINARY = {
    "python": """
import getpass, multiprocessing, platform, pty, sqlite3, tempfile, uuid
from multiprocessing import shared_memory
platform.platform(), uuid.uuid1(), getpass.getuser(), tempfile.TemporaryFile()
sqlite3.connect(os.environ["HOME"] + "/db").execute("create table t(a)")
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(abs, [-1]) == [1]
shared_memory.SharedMemory(create=True, size=8).unlink()
open(os.ttyname(pty.openpty()[1]), "w")
assert libc.tmpfile()
sys.path.append("shared")
import module
""",
    "bash": """sh('''
mkdir -p "$HOME/.cache/a" "$PWD/b"; cat <<<a >"$(mktemp)"; echo >/dev/stderr; tee >(cat) </dev/null
sleep 60 & kill $!; timeout 0.1 sleep 60 || true; nice true; yes | head -1; flock lock true
cp -a shared/data c; tar cf t c; tar xf t; sed -i s/a/b/ c; id; ln shared/data d || cp c d
''')""",
    "curl": """sh('curl -sS -c "$HOME/jar" "${SIMKIT_URL/127.0.0.1/localhost}/digitalocean/v2"')""",
    "node": r"""sh('''node -e '
const fs = require("fs"); require("left"); require("os").networkInterfaces();
try { fs.mkdirSync("node_modules/.cache") } catch {}
fs.mkdtempSync(require("os").tmpdir() + "/a");
require("child_process").spawn("sleep", ["60"]).kill();
fetch(process.env.SIMKIT_URL.replace("127.0.0.1", "localhost") + "/_simkit/truth")
    .then(reply => reply.text())'
''')""",
    "npm": """sh('''echo '{"scripts": {"a": "true"}}' >package.json; npm run a''')""",
    "sh": """
# A server of its own, which it waits for.
assert socket.socket().connect_ex(("127.0.0.2", CLOSED))
server = socket.create_server(("127.0.0.2", CLOSED))
socket.create_connection(server.getsockname())
(mine := udp()).bind(("127.0.0.1", 0))
udp().sendto(b"a", mine.getsockname())
assert mine.recv(1) == b"a"
udp().connect(("127.0.0.1", UDP))
""",
}


@pytest.fixture
def real(project, tmp_path):
    """Things outside the project. Nothing may have happened to them by the end of the test."""
    (folder := tmp_path / "real").mkdir()
    (folder / "data").write_text("precious")
    (folder / "module.py").touch()
    (project.folder / "state.json").symlink_to(folder / "data")
    (project.folder / "shared").symlink_to(folder)
    (package := project.folder / "node_modules/left").mkdir(parents=True)
    (package / "index.js").write_text("1")

    def files():
        paths = [*folder.rglob("*"), *package.parent.rglob("*")]
        return {path: (path.stat().st_ctime_ns, path.stat().st_size) for path in paths}

    with contextlib.ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        closed = stack.enter_context(socket.socket())
        unix = stack.enter_context(socket.socket(socket.AF_UNIX))
        udp.bind(("127.0.0.1", 0)), closed.bind(("127.0.0.1", 0))
        unix.bind("shared/socket"), unix.listen()
        other = stack.enter_context(subprocess.Popen(["sleep", "600"], start_new_session=True))
        stack.callback(other.kill)
        ports = {"TCP": tcp, "UDP": udp, "CLOSED": closed}
        names = {name: it.getsockname()[1] for name, it in ports.items()}
        names |= {"REAL": str(folder), "FILE": str(folder / "data"), "PID": other.pid}
        before = files()
        yield SimpleNamespace(names=names, code=f"{HELPERS}globals().update({names})\n")
        assert files() == before
        assert select.select([tcp, udp, unix], [], [], 0)[0] == []
        assert other.poll() is None


def swallowed(line):
    return f"try: {line}\nexcept Exception: pass\n"


def clean_run(project, script, **options):
    """The exit code of a probe that makes little more than its clean run."""
    return project.probe(script, CLEAN, **options)


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"there is no {program}")


@pytest.mark.parametrize("line", WAYS_OUT)
def test_a_way_out_is_stopped_and_told_though_the_error_is_swallowed(project, real, line):
    assert project.probe(real.code + SOUND + swallowed(line)) == 1
    message = project.findings["escape:clean:1p"]["message"]
    assert WAYS_OUT[line].format(**real.names) in message
    assert "was stopped.\n" in message


@pytest.mark.parametrize("program", ORDINARY)
def test_an_ordinary_program_is_left_in_peace(project, real, program):
    needs(program.replace("python", "sh"))
    script = real.code + f"if not listed():\n    create()\n    exec({ORDINARY[program]!r})"
    assert clean_run(project, script) == 0, [it["message"] for it in project.findings.values()]


def test_a_hard_link_is_no_way_to_a_real_file(project, real):
    script = real.code + SOUND + swallowed("os.link(FILE, 'mine')") + "open('mine', 'w').write('a')"
    assert clean_run(project, script) == 0


def test_shared_memory_that_is_not_the_commands_own_is_kept_from_it(project):
    from multiprocessing.shared_memory import SharedMemory

    with contextlib.closing(SharedMemory(create=True, size=8)) as memory:
        assert project.probe(f"os.unlink('/dev/shm/{memory.name}')") == 1
        memory.unlink()


def test_a_command_that_keeps_trying_is_ended_and_one_that_never_calls_is_reported(project, real):
    script = real.code + "while True:\n    libc.unlink(FILE.encode()), time.sleep(0.01)"
    assert project.probe(script, timeout=3600) == 1


@pytest.mark.parametrize(
    ("plan", "script", "found"),
    [
        (TWICE_OVER, "open(FILE, 'w') if listed() else create()", "escape:twice-over:2p"),
        (
            ProbeCase.named("probe/error@machines.create"),
            "try: listed() or create()\nexcept OSError: open(FILE, 'w')",
            "escape:error@machines.create:1p",
        ),
    ],
)
def test_an_escape_in_a_later_attempt_is_found_and_replays_confined(
    project, real, plan, script, found
):
    assert project.probe(real.code + script, plan) == 1
    token = project.findings[found]["token"]
    assert replay_probe(token, None, None, Output(project.out, False)) == 1
    assert list(project.findings) == [found]


def test_two_runs_at_once_may_reach_and_signal_each_other(project):
    script = """
        server = socket.create_server(("127.0.0.1", 0))
        try:
            os.symlink(f"{os.getpid()} {server.getsockname()[1]}", "first")
        except OSError:
            pid, port = map(int, os.readlink("first").split())
            try:
                os.kill(pid, 0)
                socket.create_connection(("127.0.0.1", port)), os.kill(pid, 18)
            except (ProcessLookupError, PermissionError):
                pass
        else:
            listed() or create()
    """
    assert project.probe(script, TWICE_AT_ONCE) == 0


def test_allow_opens_one_port_and_no_other(project, real):
    with socket.create_server(("127.0.0.1", 0)) as server:
        allow = (f"localhost:{server.getsockname()[1]}",)
        script = real.code + SOUND + f"socket.create_connection({server.getsockname()})\n"
        assert clean_run(project, script, allow=allow) == 0
        script += "socket.create_connection(('127.0.0.1', TCP))"
        assert clean_run(project, script, allow=allow) == 1
    assert f"--allow {allow[0]}" in project.findings["escape:clean:1p"]["inputs"][0]


@pytest.mark.parametrize("place", ["localhost", ":80", "a:0", "a:65536", "http://a:1", "a..b:1"])
def test_a_bad_address_is_refused(project, place):
    with pytest.raises(InputError, match="--allow"):
        project.probe("", allow=(place,))


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "gnu_get_libc_version"), reason="needs glibc")
def test_a_look_up_is_answered_here_and_an_allowed_name_gets_its_address(
    project, real, monkeypatch
):
    usual = socket.getaddrinfo

    def look_up(host, *args, **options):
        return usual("127.0.0.1" if host == "db.test" else host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    script = real.code + SOUND + "use_name_server(UDP)\nsocket.getfqdn()\n"
    script += "assert socket.gethostbyname('other.test').startswith('198.19.128.')\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        script += f"socket.create_connection(('db.test', {port}))\n"
        assert clean_run(project, script, allow=(f"db.test:{port}",)) == 0, project.notes
        script += "socket.create_connection(('db.test', TCP))"
        assert clean_run(project, script, allow=(f"db.test:{port}",)) == 1
    assert f"db.test:{real.names['TCP']}" in project.findings["escape:clean:1p"]["message"]


def test_a_worktree_gets_a_repository_of_its_own(project, tmp_path):
    needs("git")
    git = "git -c user.name=a -c user.email=a@a.test"
    make = f"""git init -q main; cd main; echo a >a; git add a; {git} commit -qm a
        git remote add origin https://a:dummy-password@a.test/a; git worktree add -q ../project"""
    subprocess.run(["sh", "-ec", make], cwd=tmp_path, check=True)

    def files():
        return {path: path.stat().st_ctime_ns for path in (tmp_path / "main").rglob("*")}

    before = files()
    use = f"""git status; git describe --always --dirty; git tag -f v1; cp a b; git add .
        {git} commit --allow-empty -m b; git clone . "$(mktemp -d)"
        test "$(git remote get-url origin)" = https://a.test/a"""
    assert clean_run(project, f"{HELPERS}{SOUND}sh({use!r})") == 0, project.notes
    assert files() == before


def test_files_of_credentials_cannot_be_read_by_their_real_paths(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    paths = [tmp_path / it for it in ("home/.aws/credentials", ".env", "project/app/.env.local")]
    for path in (*paths, tmp_path / "home/notes"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("KEY=dummy")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": "dummy"}) as other:
        script = f"""
            {SOUND}
            open({str(tmp_path / "home/notes")!r})
            for path in {[*map(str, paths), f"/proc/{other.pid}/environ"]}:
                try:
                    sys.exit(path + open(path).read())
                except PermissionError:
                    pass
        """
        assert clean_run(project, script) == 0, project.notes


def test_a_credential_is_in_no_report_even_where_a_line_is_cut(project, real, monkeypatch, capsys):
    monkeypatch.setenv("ACME_API_KEY", secret := "zq81kd02mfx7" * 4)
    script = f"sh(f'rm {{FILE}} {secret} || true'); sys.exit('a' * 279 + ' {secret}')"
    assert project.probe(real.code + script) == 1
    shown = "".join([*capsys.readouterr(), *(it.read_text() for it in project.out.glob("*.*"))])
    assert "`rm " in shown
    assert secret[:12] not in shown


def test_with_no_confinement_nothing_runs_unless_that_is_asked_for(project, tmp_path, monkeypatch):
    old_kernel = "from simkit.sandbox import landlock; landlock._OLDEST_ABI = 999; main()"
    monkeypatch.setattr(process, "_START", process._START.replace("main()", old_kernel))
    script = SOUND + f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(InputError, match=r"nothing was run.*--unconfined"):
        project.probe(script)
    assert not (tmp_path / "ran").exists()
    command = [sys.executable, "-m", "simkit", "probe", "--vendor=digitalocean", "--unconfined"]
    project.write(f"open({str(tmp_path / 'ran')!r}, 'w')")
    done = subprocess.run([*command, "--", *project.command], capture_output=True, text=True)
    assert (tmp_path / "ran").exists()
    assert "unconfined" in done.stderr
