"""Refuses a pytest session in which a scenario or a subject would be left out unnoticed."""

from __future__ import annotations

import inspect
import linecache
import re
from collections.abc import Sequence
from typing import Any

import pytest

from simkit.engine.api import Declaration
from simkit.errors import InputError
from simkit.kernel.sources import place
from simkit.pytest_plugin.runner import subject_for


def check_collected(collector: Any, name: str, member: Any, is_collected: bool) -> None:
    """`member` is a scenario, or a class that has some."""
    scenarios = vars(member).values() if isinstance(member, type) else [member]
    function = inspect.unwrap(next(it for it in scenarios if hasattr(it, "simkit_scenario")))
    if function.__module__ != collector.module.__name__:
        return
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename))
    where = place(code.co_filename, code.co_firstlineno)
    word = re.escape(name)
    if is_collected:
        copies = len(re.findall(rf"^async def {word}\(", text, re.MULTILINE))
        if copies > 1 and isinstance(collector, pytest.Module):
            raise collector.CollectError(
                f"the scenario {name} ({where}) replaces an earlier one of that name. Rename one"
            )
    # One that the file uses again may be for simkit.explore, or a base class.
    elif len(re.findall(rf"\b{word}\b", _without_prose(text))) == 1:
        is_class = isinstance(member, type)
        start = collector.config.getini("python_classes" if is_class else "python_functions")[0]
        raise collector.CollectError(
            f"pytest does not collect {name} ({where}), so it would never run. "
            f"Its name must {'match' if '*' in start else 'begin with'} {start!r}"
        )


def _without_prose(text: str) -> str:
    """The source without its comments and strings, where a name may be an ordinary word."""
    return re.sub(r'(?s:""".*?""")|"[^"\n]*"|\'[^\'\n]*\'|#.*', "", text)


def refuse_undecorated(item: pytest.Function) -> None:
    code = inspect.unwrap(item.function).__code__
    where = place(code.co_filename, code.co_firstlineno)
    raise pytest.Collector.CollectError(
        f"{item.originalname} ({where}) takes sim, and is not decorated with @simkit.scenario"
    )


def check_subject_fits(reference: str, scenarios: Sequence[Declaration]) -> None:
    try:
        fits = any(subject_for(declared, reference) for declared in scenarios)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    if not fits:
        raise pytest.UsageError(
            f"none of these scenarios would run on the subject {reference}. "
            "It stands in only where a scenario's own `subject=` is of the same kind"
        )
