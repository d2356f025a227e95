"""Label selectors, as a query writes them and as an object holds them."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import TypedDict

from simkit.fakes.pods.rules import is_key, is_label_value, require
from simkit.ports import InvalidRequest
from simkit.ports.pod_documents import Document

Selector = Callable[[Mapping[str, str]], bool]
_TERMS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
_TERM = re.compile(
    r"\s*(?:(?P<absent>!)\s*)?(?P<key>[^\s=!,()]+)"
    r"(?:\s*(?P<sign>!=|==?)\s*(?P<value>[^\s,]*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
    r"\s*(?:,(?=.)|$)"
)


class _Expression(TypedDict, total=False):
    key: str
    operator: str
    values: list[str]


class LabelSelector(TypedDict, total=False):
    matchLabels: dict[str, str]
    matchExpressions: list[_Expression]


def selector_text(selector: Document) -> str:
    """A selector in an object, in the form that a query has."""
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for term in selector.get("matchExpressions", ()):
        require(term.get("operator") in _TERMS, "spec.selector", "has an unknown operator")
        values = ",".join(term.get("values", ()))
        terms.append(_TERMS[term["operator"]].format(term.get("key", ""), values))
    return ",".join(terms)


@functools.lru_cache(maxsize=256)
def parse_selector(text: str) -> Selector:
    # Each term is a key, the values that it names (None for any), and whether it wants a match.
    terms: list[tuple[str, list[str] | None, bool]] = []
    position = 0
    while text[position:].strip():
        term = _TERM.match(text, position)
        if term is None or not is_key(term["key"]):
            raise InvalidRequest(f"cannot parse the selector {text!r} at column {position + 1}")
        listed = term["value"] if term["sign"] else term["values"]
        values = None if listed is None else [value.strip() for value in listed.split(",")]
        if values is not None and (term["absent"] or not all(map(is_label_value, values))):
            raise InvalidRequest(f"the selector {text!r} has a bad term for {term['key']}")
        negative = term["absent"] or term["sign"] == "!=" or term["word"] == "notin"
        terms.append((term["key"], values, not negative))
        position = term.end()
    return lambda labels: all(
        (key in labels and (values is None or labels[key] in values)) is wanted
        for key, values, wanted in terms
    )
