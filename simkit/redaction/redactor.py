"""Replaces the credentials in any text, and in anything that holds texts."""

import copy
import dataclasses
import enum
import functools
import re
import traceback
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import msgspec

from simkit.redaction import environment, shapes
from simkit.redaction.known import Known

T = TypeVar("T")
MASK = "<secret>"
REFERENCE = re.compile(r"<secret:([\w.-]+)>")
# A replay token was redacted when it was made.
_LEFT_ALONE = re.compile(rf"\bsk\d+_[\w-]{{24,}}|{MASK}|{REFERENCE.pattern}")
_known = functools.lru_cache(maxsize=4)(Known)


def redact(value: T) -> T:
    """A text, an exception, or a dataclass, struct or collection of them, without credentials.

    What is recognised in one of its texts is also taken out of the others.
    """
    texts: set[str] = set()

    def note(text: str) -> str:
        texts.add(text)
        return text

    map_texts(value, note)
    return cast(T, map_texts(value, Redactor(texts).text))


class Redactor:
    """Knows the credentials of the real environment, and those that show in `samples`."""

    def __init__(self, samples: Iterable[str] = (), *, reads_settings: bool = True) -> None:
        self._finders: list[Callable[[str], Iterable[shapes.Span]]] = [
            shapes.in_urls,
            shapes.in_headers,
            *[shapes.in_settings] * reads_settings,
        ]
        self._recognised = functools.cache(self._recognise)
        self._variables = environment.secret_variables()
        seen = {text[start:end] for text in samples for start, end in self._recognised(text)}
        secrets = {it for it in seen if shapes.is_distinctive(it) and not it.isalpha()}
        self._known = _known(frozenset(secrets.union(*self._variables.values())))
        self.text = functools.cache(self._text)

    def with_references(self, text: str) -> str:
        """Like `text`, but a variable's whole value leaves its name, for `restored`."""
        for name, value in sorted(self._variables, key=lambda pair: -len(pair[1])):
            if value in text and self.text(text) != text:
                text = text.replace(value, f"<secret:{name}>")
        return self.text(text)

    def _recognise(self, text: str) -> list[shapes.Span]:
        # Blanked with a character that no pattern takes for part of a value.
        text = _LEFT_ALONE.sub(lambda it: "<" + " " * (len(it[0]) - 1), text)
        return [span for find in self._finders for span in find(text)]

    def _text(self, text: str) -> str:
        rest = _LEFT_ALONE.sub(lambda it: " " * len(it[0]), text)
        spans = [*self._recognised(text), *self._known.spans(rest)]
        pieces: list[str] = []
        done = 0
        for start, end in sorted(spans):
            if start > done or not pieces:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*pieces, text[done:]])


def restored(value: T) -> T:
    """With the value of each variable that `with_references` named, if it is set here."""

    def value_of(reference: re.Match[str]) -> str:
        values = dict(environment.secret_variables().keys())
        return values.get(reference[1], reference[0])

    return cast(T, map_texts(value, lambda text: REFERENCE.sub(value_of, text)))


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy with every text changed."""
    if isinstance(value, str):
        return value if isinstance(value, enum.Enum) else change(value)
    if value is None or type(value) in (float, int, bool):
        return value
    if isinstance(value, dict):
        return {map_texts(key, change): map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return getattr(value, "_make", type(value))([map_texts(item, change) for item in value])
    if isinstance(value, BaseException):
        return _map_error(value, change)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **_map_fields(value, value.__struct_fields__, change))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        if changed := _map_fields(value, names, change):
            value = copy.copy(value)
            for name, item in changed.items():
                object.__setattr__(value, name, item)
    return value


def _map_fields(value: Any, names: Iterable[str], change: Callable[[str], str]) -> dict[str, Any]:
    pairs = ((name, getattr(value, name)) for name in names)
    return {
        name: new
        for name, old in pairs
        if (new := map_texts(old, change)) is not old and (type(old) is not str or new != old)
    }


def _map_error(error: BaseException, change: Callable[[str], str]) -> BaseException:
    """If it or its causes show a credential, a new one with no causes. Raise that `from None`."""
    shown = "".join(traceback.format_exception(error))
    if change(shown) == shown:
        return error
    try:
        return type(error)(change(str(error)))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {change(str(error))}")
