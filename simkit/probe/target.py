"""The command with what it is given, whichever way it then runs."""

import os
import shutil
from pathlib import Path
from typing import Any

from simkit.adapters.base import SHORTEST_SECRET
from simkit.engine.loading import load_vendor
from simkit.errors import InputError
from simkit.fakes import model as models
from simkit.files.text import encodable
from simkit.probe import allowed
from simkit.probe.invocation import Invocation
from simkit.probe.workspace import Workspace, read_settings
from simkit.redaction import environment, redact
from simkit.wire.registry import known_vendors
from simkit.wire.vendor import model_of


class Target:
    def __init__(self, invocation: Invocation, model: str | dict[str, Any] | None) -> None:
        self.invocation = invocation
        self.has_down = invocation.down is not None
        self.vendor = load_vendor(invocation.vendor) if invocation.vendor else None
        self.vendors = (*known_vendors(), *filter(None, [self.vendor]))
        self.settings = read_settings(invocation.env)
        environment.include(self.settings)
        environment.include_command(line := invocation.command_line())
        environment.include_command(invocation.down or "")
        if encodable(line) != line:
            raise InputError("the command line is not valid UTF-8, so no report could hold it")
        self.allowed = allowed.read(invocation.allow)
        own = model_of(self.vendor) if self.vendor and model is None else None
        self.model = own or models.load(model or ("default" if self.vendor else "auto"))
        self.workspace = Workspace(Path.cwd())

    def require_programs(self) -> None:
        for action in self.invocation.actions:
            program = self.invocation.words(action)[0]
            if not shutil.which(program, path=self.settings.get("PATH")):
                is_there = os.path.isfile(program)
                why = "it is not executable" if is_there else "there is no such program"
                raise InputError(f"cannot run {program!r}: {why}")

    @property
    def vendor_variables(self) -> dict[str, str]:
        """Only the vendor that is named has its clients pointed away from its real URLs."""
        variables: dict[str, str] = {}
        for vendor in self.vendors:
            given = {**vendor.dummy_keys, **vendor.environment}
            variables |= {
                name: text
                for name, text in given.items()
                if vendor is self.vendor or "{url}" not in text
            }
        return variables

    def furnish(self, home: Path, authority: Path | str) -> None:
        """Put dummy credentials where the vendors' tools look for them, and the user's files."""
        files = {
            name: text.replace("{authority}", str(authority))
            for vendor in self.vendors
            for name, text in vendor.dummy_files.items()
        }
        files |= {it.path.removeprefix("~/"): it.text for it in self.invocation.files}
        for name, text in files.items():
            try:
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).write_text(text, encoding="utf-8")
                (home / name).chmod(0o600)
            except OSError as error:
                raise InputError(f"cannot give the command ~/{name}: {error.strerror}") from None

    def redacted(self, text: str) -> str:
        """Without the values that --env NAME passed on, or any other credential."""
        for name, value in self.settings.items():
            if name in self.invocation.env and len(value) >= SHORTEST_SECRET:
                text = text.replace(value, f"<{name}>")
        # Now, since one that has been cut short is no longer recognised.
        return redact(text)
