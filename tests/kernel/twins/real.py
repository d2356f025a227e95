"""Runs each case of a module for real, in its own fork and folder, and prints the results."""

import importlib
import json
import os
import signal
import sys
from pathlib import Path


def cases(module):
    return [name for name in vars(importlib.import_module(module)) if name.startswith("case_")]


def outcome(module, name):
    try:
        return repr(getattr(importlib.import_module(module), name)())
    except BaseException as error:
        return f"raises {type(error).__name__}: {error}"


def main(module):
    results = {}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in cases(module):
        if not (pid := os.fork()):
            os.setsid()
            os.dup2(2, 1)
            os.mkdir(name)
            os.chdir(name)
            Path("..", f"{name}.txt").write_text(outcome(module, name))
            os._exit(0)
        os.waitpid(pid, 0)
        results[name] = Path(f"{name}.txt").read_text()
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
