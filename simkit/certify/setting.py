"""From what the user asked for to an adapter, a target and a ledger."""

from __future__ import annotations

import contextlib
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from msgspec import structs

from simkit.adapters import Adapter
from simkit.adapters.transport import is_loopback
from simkit.certify import ledger
from simkit.certify.config import Caps, Config, load_config
from simkit.certify.discovery import build, find_adapter, simulated_target, token_for
from simkit.certify.ledger import Header, RunLedger
from simkit.certify.targets import Target
from simkit.errors import InputError
from simkit.fakes.model import load_model
from simkit.files.shipped import actual_path
from simkit.wire.modelexpress import is_served_at

# Nothing simulated costs money, so only a runaway needs stopping.
_SIMULATED_CAPS = Caps(resources=16, creates=10_000)
_ASK_S = 5.0


@dataclass(frozen=True)
class CertifyRequest:
    adapter: str
    config: Path | None = None
    live: bool = False
    seed: int = 0
    allow_permanent: bool = False
    only: Sequence[str] = ()
    model: str | None = None

    def command(self, only: Sequence[str] | None = None) -> str:
        words = ["simkit", "certify", self.adapter]
        words += ["--config", str(self.config)] if self.config else []
        words += ["--model", self.model] if self.model else []
        words += ["--live"] if self.live else []
        words += ["--allow-permanent"] if self.allow_permanent else []
        words += ["--seed", str(self.seed)] if self.seed else []
        for pattern in self.only if only is None else only:
            words += ["--only", pattern]
        return shlex.join(words)


@dataclass(frozen=True)
class Setting:
    request: CertifyRequest
    adapter_class: type[Adapter]
    target: Target
    scratch: Path

    def adapter(self) -> Adapter:
        return build(self.adapter_class, self.target)

    def begin_ledger(self, adapter: Adapter, folder: Path, path: Path | None = None) -> RunLedger:
        """A simulated service dies with the run, so its ledger need not outlive that."""
        request, prefix = self.request, ledger.new_prefix()
        place, colon, name = request.adapter.rpartition(":")
        if place.endswith(".py"):
            place = str(Path(actual_path(place)).absolute())
        config = str(request.config.absolute()) if request.config else None
        header = Header(ledger.FORMAT, prefix, place + colon + name, address_of(adapter), config)
        if not request.live:
            folder, path = self.scratch, None
        return RunLedger.begin((path or folder / f"ledger-{prefix[:-1]}.jsonl").absolute(), header)


@contextlib.contextmanager
def prepared(request: CertifyRequest) -> Iterator[Setting]:
    """Without `live`, nothing in the config's [target] is used, so no account can be touched."""
    if request.live and request.model:
        raise InputError("--model is for a simulated run; a live one meets the service itself")
    adapter_class = find_adapter(request.adapter)
    config = None if request.config is None else load_config(request.config)
    with tempfile.TemporaryDirectory(prefix="simkit-certify-") as folder:
        scratch = Path(folder)
        if request.live:
            yield Setting(request, adapter_class, _live_target(adapter_class, config), scratch)
            return
        model = load_model(request.model) if request.model else None
        given = config.resource if config else None
        with simulated_target(adapter_class, scratch, given, model) as target:
            caps = config.caps if config and config.caps != Caps() else _SIMULATED_CAPS
            target = replace(target, config=structs.replace(target.config, caps=caps))
            yield Setting(request, adapter_class, target, scratch)


def _live_target(adapter_class: type[Adapter], config: Config | None) -> Target:
    if adapter_class.ownership is None:
        raise InputError(
            f"{adapter_class.name} declares no `ownership` marker, so what a run made could not "
            "be told from the rest of the account. It cannot run with --live"
        )
    if config is None:
        raise InputError("--live needs --config, which says where to run and what it may cost")
    # The cap on cost is reckoned at the config's price, so nothing dearer may be rented.
    if adapter_class.price_option and (price := config.resource.usd_per_hour):
        options = {adapter_class.price_option: price, **config.target.options}
        config = structs.replace(config, target=structs.replace(config.target, options=options))
    return Target(config, "", token_for(config))


def address_of(adapter: Adapter) -> str | None:
    """Without any credentials that the URL holds."""
    url: str | None = getattr(adapter, "url", None) or adapter.settings.url
    if url is None:
        return None
    scheme, slashes, rest = url.rpartition("://") if url.count("://") < 2 else url.partition("://")
    host, slash, path = rest.partition("?")[0].partition("/")
    return adapter.redacted(scheme + slashes + host.rpartition("@")[2] + slash + path)


def named(setting: Setting, adapter: Adapter, *, may_ask: bool) -> Setting:
    """A live target is known by its address. One that is simkit's own fake is always called so."""
    if not setting.request.live:
        return setting
    name, address = setting.target.config.target.name, address_of(adapter)
    description = " at ".join(filter(None, (name, address))) or f"the {adapter.name} service"
    if may_ask and address and _is_simkit_serve(address):
        description += " (simkit serve: a fake, and not the vendor's own service)"
    return replace(setting, target=replace(setting.target, description=description))


def _is_simkit_serve(address: str) -> bool:
    try:
        url = urlsplit(address if "://" in address else f"grpc://{address}")
        if url.scheme not in ("http", "grpc") or not is_loopback(url.hostname or ""):
            return False
        if url.scheme == "grpc":
            return is_served_at(url.netloc, _ASK_S)
        reply = httpx.get(f"http://{url.netloc}/_simkit", timeout=_ASK_S, trust_env=False)
        return reply.is_success and "time_scale" in reply.json()
    except (ValueError, TypeError, httpx.HTTPError, httpx.InvalidURL):
        return False
