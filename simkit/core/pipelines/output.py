"""Turns a child's bytes into lines that are safe to show, and a trainer's lines into metrics."""

import codecs
import math
import re
from collections.abc import Iterable
from typing import Any, Literal

MAX_LINE_CHARS = 16_384
_LINE_END = re.compile(r"\r\n|\r|\n")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
# A key in either kind of quotes, then a number that some trainers put in quotes too.
_METRIC = re.compile(
    r"""(['"])(\w[\w/.-]{0,80})\1:\s*(['"]?)([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\3\s*[,}]""",
    re.IGNORECASE,
)
_STEP_FIELDS = {
    "loss": "loss",
    "learning_rate": "lr",
    "grad_norm": "grad_norm",
    "tokens_per_s": "tokens_per_s",
}


class Mask:
    """Hides known secrets, and the credentials in any URL."""

    def __init__(self) -> None:
        self._secrets: list[str] = []

    @property
    def longest(self) -> int:
        return len(self._secrets[0]) if self._secrets else 0

    def add(self, secrets: Iterable[str]) -> None:
        # Output is masked a line at a time, and a key file has several.
        parts = [part.strip() for secret in secrets for part in _LINE_END.split(secret)]
        known = dict.fromkeys([*self._secrets, *filter(None, parts)])
        self._secrets = sorted(known, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return _URL_CREDENTIALS.sub("***@", text)


class Lines:
    """A carriage return ends a line too, since progress bars write nothing else."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial = ""
        self._after_return = False

    def feed(self, data: bytes, *, last: bool) -> list[str]:
        text = self._decoder.decode(data, last)
        if text:
            is_split_pair = self._after_return and text.startswith("\n")
            self._after_return = text.endswith("\r")
            text = text[is_split_pair:]
        *lines, partial = _LINE_END.split(self._partial + text)
        self._partial = partial[: MAX_LINE_CHARS + 1]
        if last and partial:
            lines.append(partial)
            self._partial = ""
        return [self._shown(line) for line in lines]

    def _shown(self, line: str) -> str:
        if len(line) <= MAX_LINE_CHARS:
            return self._mask(line)
        # The cut may fall inside a secret, whose first half the mask would not know.
        kept = self._mask(line[:MAX_LINE_CHARS])
        return kept[: max(0, len(kept) - max(self._mask.longest, 256))] + " [cut]"


class TrainerMetrics:
    """Reads lines such as `{'loss': 1.5, 'learning_rate': 1e-04, 'step': 3}`, or their JSON."""

    def __init__(self) -> None:
        self._step = 0
        self._read = self._reported = 0

    def rewind(self) -> None:
        """The log is about to be read again from its start. Nothing is reported twice."""
        self._step = self._read = 0

    def parse(self, line: str) -> tuple[Literal["step", "eval"], dict[str, Any]] | None:
        found = ((match[2], float(match[4])) for match in _METRIC.finditer(line))
        numbers = {key: value for key, value in found if math.isfinite(value)}
        scores = {key: value for key, value in numbers.items() if key.startswith("eval_")}
        if "loss" not in numbers and not scores:
            return None
        self._step = int(numbers.get("step", self._step + ("loss" in numbers)))
        self._read += 1
        if self._read <= self._reported:
            return None
        self._reported = self._read
        if "loss" not in numbers:
            return "eval", {"step": self._step, "metrics": scores}
        fields = {name: numbers[key] for key, name in _STEP_FIELDS.items() if key in numbers}
        return "step", {"step": self._step, **fields}
