import asyncio
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

WAITS = "import time; print('ready', flush=True); time.sleep(30)"


def python(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *arguments]


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return done.returncode, done.stdout, done.stderr


def started(code, **options):
    child = Popen(python(code), stdout=PIPE, text=True, **options)
    assert child.stdout.readline() == "ready\n"
    return child


def case_output_errors_and_status():
    code = "import sys; print(sys.argv); print('bad', file=sys.stderr); sys.exit(259)"
    return run(python(code, "a b"))


def case_an_exit_with_a_message():
    return run(python("raise SystemExit('no quota')"))


def case_an_uncaught_error():
    status, output, errors = run(python("print('so far'); {}['key']"))
    return status, output, errors.splitlines()[:2], errors.splitlines()[-1]


def case_check_raises():
    try:
        subprocess.check_output(python("import sys; print('x'); sys.exit(2)"))
    except subprocess.CalledProcessError as error:
        return error.returncode, error.output


def case_more_than_a_pipe_holds():
    code = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read() * 2)"
    return len(subprocess.check_output(python(code), input=b"x" * 300_000))


def case_errors_go_with_the_output():
    code = "import os; os.write(1, b'a'); os.write(2, b'b'); os.write(1, os.read(0, 1))"
    return subprocess.run(python(code), input=b"c", stdout=PIPE, stderr=STDOUT).stdout


def case_files_as_streams():
    Path("in").write_text("text")
    with open("in") as source, open("out", "w") as sink:
        child = Popen(python("print(input().upper())"), stdin=source, stdout=sink, stderr=DEVNULL)
    return child.wait(), Path("out").read_text()


def case_environment_and_folder():
    os.mkdir("sub")
    os.environ["OUTER"] = "1"
    code = "import os; print(os.getenv('A'), os.getenv('OUTER'), os.path.basename(os.getcwd()))"
    return run(python(code), env={"A": "b"}, cwd="sub"), run(python(code))[1].split()[:2]


def case_a_missing_folder():
    run(python(""), cwd="nowhere")


def case_a_missing_program():
    run(["./absent"])


def case_a_program_that_is_not_installed():
    assert shutil.which("not-installed") is None
    run(["not-installed"])


def case_a_null_byte():
    run(python("", "a\0b"))


def case_a_script_and_a_module():
    Path("tool.py").write_text("import sys; print(__name__, sys.argv[1:])")
    return run([sys.executable, "tool.py", "1"]), run([sys.executable, "-m", "tool", "2"])


def case_a_timeout_kills():
    try:
        subprocess.run(python("import time; time.sleep(30)"), timeout=0.2, capture_output=True)
    except subprocess.TimeoutExpired as error:
        return error.timeout, error.stdout


def case_a_wait_that_times_out_can_be_repeated():
    child = started("print('ready', flush=True); input()", stdin=PIPE)
    try:
        child.wait(0.05)
    except subprocess.TimeoutExpired:
        return child.poll(), child.communicate("go\n"), child.poll()


def case_signals_end_a_child():
    children = [started(WAITS, stderr=DEVNULL) for _ in range(3)]
    children[0].terminate()
    children[1].kill()
    children[2].send_signal(signal.SIGINT)
    return [child.wait() for child in children]


def case_what_was_not_flushed_is_lost_in_a_kill():
    return run(python("import os; print(1, flush=True); print(2); os.kill(os.getpid(), 9)"), env={})


def case_the_order_of_an_exit():
    child = started(
        """
        import atexit, signal, sys, threading, time
        atexit.register(print, "atexit 1")
        atexit.register(print, "atexit 2")
        threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        try:
            print("ready", flush=True)
            time.sleep(30)
        finally:
            print("finally")
        """
    )
    child.terminate()
    return child.stdout.read(), child.wait()


def case_an_exit_function_is_taken_back_after_multiprocessing_added_its_own():
    return run(
        python(
            """
            import atexit, multiprocessing
            worker = multiprocessing.get_context("fork").Process(target=int)
            worker.start()
            worker.join()
            atexit.register(print, "never")
            atexit.unregister(print)
            """
        )
    )


def case_a_hard_exit_skips_all_that():
    return run(python("import atexit, os; atexit.register(print, 1); os._exit(7)"))


def case_an_alarm_with_no_handler():
    return run(python("import signal; signal.setitimer(0, 0.01); signal.pause()"))


def case_a_group_is_signalled_as_one():
    code = f"import subprocess; subprocess.run({python(WAITS)})"
    child = started(code, start_new_session=True)
    is_leader = os.getpgid(child.pid) == child.pid != os.getpgrp()
    os.killpg(child.pid, signal.SIGTERM)
    return is_leader, child.stdout.read(), child.wait()


def case_a_grandchild_keeps_the_pipe_open():
    late = python("import time; time.sleep(0.2); print('late')")
    return run(python(f"import subprocess; subprocess.Popen({late})"))


def case_a_child_exists_until_it_is_waited_for():
    child = started("print('ready')")
    child.stdout.read()
    time.sleep(0.1)
    os.kill(child.pid, 0)
    assert os.waitpid(child.pid, 0) == (child.pid, 0)
    os.kill(child.pid, 0)


def case_no_child_to_wait_for():
    os.wait()


def case_sigchld_and_the_parents_id():
    heard = []
    signal.signal(signal.SIGCHLD, lambda number, frame: heard.append(number))
    return int(run(python("import os; print(os.getppid())"))[1]) == os.getpid(), heard


def case_writing_to_a_child_that_has_gone():
    child = Popen(python(""), stdin=PIPE, bufsize=0)
    child.wait()
    child.stdin.write(b"x")


def case_a_descriptor_that_is_passed_on():
    reader, writer = os.pipe()
    child = Popen(python(f"import os; os.write({writer}, b'hi')"), pass_fds=[writer])
    os.close(writer)
    return os.read(reader, 9), child.wait(), os.read(reader, 9)


def case_one_child_feeds_another():
    first = Popen(python("print('abc')"), stdout=PIPE)
    second = Popen(python("print(input()[::-1])"), stdin=first.stdout, stdout=PIPE)
    first.stdout.close()
    return second.communicate(), first.wait()


def case_system_and_popen():
    with os.popen("echo one; echo two") as lines:
        return os.system("exit 3"), list(lines), subprocess.getstatusoutput("echo no >&2; false")


def case_asyncio_communicates():
    async def main():
        code = "import sys; print(input()); sys.exit('bye')"
        child = await asyncio.create_subprocess_exec(
            *python(code), stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
        other = await asyncio.create_subprocess_shell("exit 5")
        return await child.communicate(b"hi\n"), child.returncode, await other.wait()

    return asyncio.run(main())


def case_asyncio_times_out_and_kills():
    async def main():
        child = await asyncio.create_subprocess_exec(*python(WAITS), stdout=PIPE)
        line = await child.stdout.readline()
        try:
            await asyncio.wait_for(child.wait(), 0.05)
        except TimeoutError:
            child.kill()
        return line, await child.wait()

    return asyncio.run(main())


def case_asyncio_misses_a_program():
    asyncio.run(asyncio.create_subprocess_exec("./absent"))


SHELL_COMMANDS = [
    "echo a 'b  c' \"d $HOME_TOWN\" e\\ f '' $UNSET ${UNSET:-default} # comment",
    "false && echo no || echo yes; ! true; echo $?",
    "A=1; echo $A; export B=$A; A=2 PYTHON -c \"import os; print(*map(os.getenv, 'AB'))\"",
    "echo one > f; echo two >> f; PYTHON -c 'print(input(), input())' < f",
    "echo err >&2; echo both 2>&1; echo gone > /dev/null",
    "echo abc | PYTHON -c 'print(input()[::-1]); raise SystemExit(4)'",
    "false | true",
    'X=$(echo in; echo side); echo $X; echo "[$X]"',
    "(exit 3); echo $?; { echo a; echo b; } > g; test -f g && [ ! -d g ] && echo file",
    "set -e; false || true; echo on; false; echo never",
    "echo > a.txt; echo > b.txt; echo *.txt '*.txt' *.none",
    "not-installed 2> /dev/null; echo $?; command -v not-installed",
    "cd nowhere 2> /dev/null || exit 9",
    "set -u -e; false; echo never",
    'set -u; A=; echo "[$A${B:-}${C:-c}$*]"; (echo $B; echo never) 2> /dev/null; echo $?',
    "set -o nounset; exec 2> /dev/null; echo $1 || echo never",
    "set -u; A=0; A=1 B=$A sh -c 'echo $B' $A; echo $A; cd /; cd $OLDPWD",
    'set -u; OLD=$IFS; IFS=,; L="a b,c"; set -- $L x,y; echo $#; IFS=$OLD; set -- $L; echo $1',
    '[ -n "$BASH_VERSION" ] || echo plain',
    "echo > d.md; set -f; echo *.md; set +f; echo *.md",
    "A=1; set -a; A=2; B=3; set +a; C=4; sh -c 'echo $A,$B,$C'",
    "set -o errexit; { false; echo on; } || true; { false && true; }; echo on; false; echo never",
    'set -- a "b c"; echo $# $2; export A=$2; echo "$A"',
    "[ 01 -eq 1 ] && [ 9 -lt 10 ] && echo numbers; [ '' -ne 0 ] 2> /dev/null; echo $?",
    "(exec > k 2>&1; echo a; echo b >&2); PYTHON -c 'print(input(), input())' < k",
    '[ "$PWD" = "$(pwd)" ]',
    'export $(echo A=1 B=2); echo "$A,$B"',
    "A='u  v' B=$A; echo \"a\"$B; echo > c.log; D=.; echo $D/*.log",
    "echo late > h & wait; test -f h",
    "PYTHON -c 'import os; os.kill(os.getpid(), 2)' 2> /dev/null | true; exec echo replaced",
]


def case_the_shell():
    commands = [command.replace("PYTHON", sys.executable) for command in SHELL_COMMANDS]
    return [run(command, shell=True, env={"HOME_TOWN": "Ys"}) for command in commands]


def case_bash():
    script = 'false | true; echo ${PIPESTATUS[0]} "$1" $#; set -o pipefail; false | true'
    return run(["bash", "-c", script, "name", "first one"])
