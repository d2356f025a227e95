"""The credentials that a scenario has issued with a lifetime. No other ever expires."""

import base64
import contextlib
import re
from collections.abc import Mapping

from simkit.kernel.objects import Kernel

_ISSUED = re.compile(r"simkit-expiring-(\d{1,9})-key")


class Credentials:
    def __init__(self, kernel: Kernel) -> None:
        self.ends_s: list[float] = []  # When each expires, in the order of issue.
        self._kernel = kernel
        self._noted: set[int] = set()

    def issue(self, lifetime_s: float) -> str:
        self.ends_s.append(self._kernel.clock.now + lifetime_s)
        return f"simkit-expiring-{len(self.ends_s)}-key"

    def is_refused(self, headers: Mapping[str, str], query: str, actor: str, where: str) -> bool:
        """Whether a request bears one that has expired, wherever its vendor wants it put."""
        if not self.ends_s:
            return False
        texts = [query, *headers.values()]
        scheme, _, packed = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":
            with contextlib.suppress(ValueError):
                texts.append(base64.b64decode(packed).decode("latin-1"))
        for number in map(int, _ISSUED.findall(" ".join(texts))):
            if 0 < number <= len(self.ends_s) and self.ends_s[number - 1] <= self._kernel.clock.now:
                if number not in self._noted:
                    self._noted.add(number)
                    text = f"uses a credential that expired at {self.ends_s[number - 1]:.0f} s"
                    self._kernel.record(actor, "note", text, None, where)
                return True
        return False
