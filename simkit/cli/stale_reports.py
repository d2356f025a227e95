"""Renames an earlier run's reports when a command fails, or CI would take them for this run's."""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from simkit.cli.options import DEFAULT_OUT
from simkit.errors import InputError

_SUFFIX = ".previous"
_WITH_REPORTS = ("check", "replay", "probe", "certify", "whatif")


def set_aside(command: str, words: Sequence[str], began_s: float) -> None:
    """`words` need not be a valid command line. What was written since `began_s` stays."""
    if command not in _WITH_REPORTS or "--dry-run" in words[: [*words, "--"].index("--")]:
        return
    from simkit.report.files import locked

    folder, renamed = _folder(command, words), False
    with locked(folder):
        for path in (folder / name for name in _names(command)):
            with contextlib.suppress(OSError):
                if path.is_file() and path.stat().st_mtime < began_s:
                    path.replace(f"{path}{_SUFFIX}")
                    renamed = True
    if renamed:
        print(f"simkit: the earlier reports in {folder} now end in {_SUFFIX}", file=sys.stderr)


def latest(report: Path) -> Path:
    """The report, wherever it is now."""
    aside = Path(f"{report}{_SUFFIX}")
    return aside if aside.exists() and not report.exists() else report


def _names(command: str) -> list[str]:
    if command == "whatif":
        return ["whatif.json", "whatif.csv", "whatif-groups.csv", "whatif.html"]
    from simkit.report.formats import WRITERS

    # A certificate stays. It may be of another port, which no later run would bring back.
    return [*WRITERS] if command == "certify" else [*WRITERS, "report.sarif"]


def _folder(command: str, words: Sequence[str]) -> Path:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in ("--out", "--profile", "--settings"):
        parser.add_argument(option, nargs="?")
    given = parser.parse_known_args(words)[0]
    if given.out is not None:
        return Path(given.out)
    if command in ("check", "probe"):
        from simkit.cli.settings import written_out

        with contextlib.suppress(InputError):
            return Path(written_out(command, given.profile, given.settings) or DEFAULT_OUT)
    return DEFAULT_OUT
