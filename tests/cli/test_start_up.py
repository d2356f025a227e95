import subprocess
import sys


def test_workers_do_not_wait_for_libraries_that_only_they_use():
    script = "import sys, simkit.cli.app, simkit.cli.check; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "simkit.workers.local" in loaded
    assert not {"pytest", "hypothesis", "numpy", "httpx"} & set(loaded)


def test_help_lists_the_commands_without_loading_them():
    command = [sys.executable, "-X", "importtime", "-m", "simkit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "Search stock suites" in result.stdout
    assert "simkit.cli.app" in result.stderr and "simkit.workers" not in result.stderr


def test_a_search_does_not_wait_for_the_controllers_or_numpy():
    script = "import sys, simkit.workers.worker_main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "simkit.fakes.weights.engines" in loaded
    assert not {"simkit.core", "numpy"} & set(loaded)
