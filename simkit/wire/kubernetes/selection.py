"""Field selectors. Label selectors are the fake's own."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from simkit.wire.kubernetes.status import ApiError
from simkit.wire.messages import Unsupported

Fields = Mapping[str, Callable[[Any], str]]
METADATA_FIELDS: Fields = {
    "metadata.name": lambda item: item.name,
    "metadata.namespace": lambda item: item.namespace,
}
POD_FIELDS: Fields = {
    **METADATA_FIELDS,
    "spec.nodeName": lambda pod: pod.node or "",
    "status.phase": lambda pod: pod.phase,
}
_TERM = re.compile(r"([^=!]*)(!=|==|=)([^=]*)")


def field_selector(query: Mapping[str, str], fields: Fields) -> Callable[[Any], bool]:
    terms = []
    for text in filter(None, query.get("fieldSelector", "").split(",")):
        if not (term := _TERM.fullmatch(text)):
            raise ApiError(400, f"invalid field selector: cannot understand {text[:100]!r}")
        if term[1] not in fields:
            raise Unsupported(f"a field selector on {term[1][:100]}")
        terms.append((fields[term[1]], term[3], term[2] != "!="))
    return lambda item: all((read(item) == value) is wanted for read, value, wanted in terms)
