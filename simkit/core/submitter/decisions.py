"""What a cycle reports."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Action = Literal["submitted", "rejected", "unknown", "skip", "hold"]


@dataclass(frozen=True)
class SubmitDecision:
    """An add ends as "submitted", "rejected" or "unknown". A "hold" ends the cycle."""

    action: Action
    reason: str
    model: str | None = None  # The model's key.
    gpu: str | None = None
    queue_before: int | None = None  # Counting own adds that were not listed yet.
    http: int | None = None
    code: int | None = None
    task_id: int | None = None
    config: Mapping[str, object] = field(default_factory=dict, hash=False)
    detail: str | None = None  # Never the words of a server or an adapter.

    def __str__(self) -> str:
        """One line of key=value pairs, whatever the values hold."""
        fields = {name: value for name, value in vars(self).items() if name != "config"}
        pairs = {**fields, **self.config}.items()
        return " ".join(f"{name}={_quoted(str(v))}" for name, v in pairs if v is not None)


class Hold(Exception):
    """Ends a cycle from wherever it has got to."""

    def __init__(
        self, reason: str, detail: str | None = None, queue_before: int | None = None
    ) -> None:
        super().__init__(reason)
        self.decision = SubmitDecision("hold", reason, queue_before=queue_before, detail=detail)


def _quoted(text: str) -> str:
    if not text.isprintable():
        return json.dumps(text)
    return text if re.fullmatch(r'[^\s"\\]+', text) else json.dumps(text, ensure_ascii=False)
