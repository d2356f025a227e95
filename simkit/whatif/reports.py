"""The result that users get: a comparison of cases that can render itself."""

import os
from dataclasses import dataclass
from pathlib import Path

from simkit.errors import InputError
from simkit.files.text import write_whole
from simkit.whatif.output import advice
from simkit.whatif.output.data import groups_to_csv, to_csv, to_json
from simkit.whatif.results import Comparison, WhatIfCase


@dataclass(frozen=True)
class WhatIfResult(Comparison):
    @property
    def nearest(self) -> WhatIfCase | None:
        """With goals and no best, the case that comes closest to them."""
        return advice.nearest(self)

    @property
    def cause(self) -> str | None:
        """Why the nearest case misses."""
        return advice.cause(self)

    def to_json(self) -> str:
        return to_json(self)

    def to_csv(self) -> str:
        return to_csv(self)

    def groups_to_csv(self) -> str:
        return groups_to_csv(self)

    def to_html(self) -> str:
        # Workers never draw.
        from simkit.whatif.output.page import to_html

        return to_html(self)

    def write(self, folder: str | os.PathLike[str]) -> None:
        renderers = {
            "whatif.json": self.to_json,
            "whatif.csv": self.to_csv,
            "whatif-groups.csv": self.groups_to_csv,
            "whatif.html": self.to_html,
        }
        for name, render in renderers.items():
            path = Path(folder, name)
            data = render().encode(errors="backslashreplace")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, data)
            except OSError as error:
                raise InputError(f"cannot write {path}: {error.strerror}") from None
