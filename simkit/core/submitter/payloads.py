"""From a candidate to the request that would submit it: GPU name, YAML config, placeholders."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from simkit.core.submitter.candidates import SubmitCandidate
from simkit.core.submitter.keys import folded
from simkit.core.submitter.settings import SubmitterSettings
from simkit.ports.tasks import TaskRequest

_SAMPLING = {
    "api": "completion",
    "lang": "en",
    "max_model_len": 4096,
    "max_tokens": 1024,
    "temperature": 0.7,
    "top_p": 0.9,
    "repetition_penalty": 1.1,
}
# The platform mounts the model at /model and asks for it by the name "llm".
_COMMANDS = {
    "vllm": "vllm serve /model --served-model-name llm --max-model-len {length} -tp {gpus}",
    "llamacpp": "llama-server --model /model --alias llm --ctx-size {length}",
}
_PLACEHOLDER = re.compile(r"<[^<>\s][^<>\n]*>")


@dataclass(frozen=True)
class Offer:
    """One way to submit a candidate, and what to log about its config."""

    request: TaskRequest
    meta: Mapping[str, object]

    @property
    def digest(self) -> str:
        return _digest(json.dumps(vars(self.request)))


@dataclass(frozen=True)
class Obstacle:
    reason: str
    detail: str = ""


def offer_for(
    candidate: SubmitCandidate, wanted_gpu: str, settings: SubmitterSettings
) -> Offer | Obstacle:
    gpu = _platform_name(wanted_gpu, settings)
    if gpu is None:
        detail = f"no GPU is called {wanted_gpu!r}" if wanted_gpu else "it names no GPU"
        return Obstacle("gpu_unmapped", detail)
    try:
        config = _config(gpu, candidate.framework, settings.configs)
        text = _as_yaml(json.dumps(config, allow_nan=False))
    except (ValueError, TypeError, RecursionError) as error:
        return Obstacle("config_failed", str(error))
    request = TaskRequest(
        candidate.address, settings.task_type, gpu, config["framework"], settings.strategy_id, text
    )
    if unfilled := _unfilled_field(request):
        return Obstacle("placeholder", f"{unfilled} is empty or holds a placeholder")
    meta = {
        "framework": config["framework"],
        "max_model_len": config["max_model_len"],
        "gpu_num": config["sut_config"]["gpu_num"],
        "config_digest": _digest(text),
    }
    return Offer(request, meta)


def _platform_name(wanted: str, settings: SubmitterSettings) -> str | None:
    """By an alias, by the whole name, or by the part after the maker if only one GPU has it."""
    name = folded(wanted)
    for names in (settings.gpu_aliases.items(), zip(settings.gpus, settings.gpus, strict=True)):
        if found := [gpu for spelling, gpu in names if folded(spelling) == name]:
            return found[0]
    found = [gpu for gpu in settings.gpus if name and folded(gpu.partition("_")[2]) == name]
    return found[0] if len(found) == 1 else None


def _config(gpu: str, framework: str, changes: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    framework = next((name for name in _COMMANDS if name == folded(framework)), framework)
    config: dict[str, Any] = {"framework": framework, **_SAMPLING}
    config |= {run: {"gpu_num": 1, "values": {}} for run in ("sut_config", "ref_config")}
    for scope in (framework, f"{gpu}/{framework}"):
        for written, change in changes.items():
            if folded(written) == folded(scope):
                config = _merged(config, change)
    for name in ("sut_config", "ref_config"):
        run = config[name]
        if not isinstance(run, dict) or not isinstance(run["values"], dict):
            raise ValueError(f"{name} and its values must be mappings")
        if "command" not in run["values"]:
            if framework not in _COMMANDS:
                raise ValueError(f"{name} has no command for the framework {framework!r}")
            sizes = {"length": config["max_model_len"], "gpus": run["gpu_num"]}
            run["values"]["command"] = [w.format(**sizes) for w in _COMMANDS[framework].split()]
    return config


def _merged(base: Any, change: Any) -> Any:
    if not isinstance(change, Mapping):
        return change
    base = base if isinstance(base, dict) else {}
    return base | {key: _merged(base.get(key), value) for key, value in change.items()}


@functools.lru_cache(maxsize=256)
def _as_yaml(config_json: str) -> str:
    # Lines are never folded, so that a placeholder stays on one.
    return yaml.safe_dump(json.loads(config_json), sort_keys=False, width=2**30)


def _unfilled_field(request: TaskRequest) -> str | None:
    for name, value in vars(request).items():
        # A lone ">" has honest uses in YAML and in a command.
        pattern = _PLACEHOLDER if name == "config_params" else "[<>]"
        if not isinstance(value, str) or not value.strip() or re.search(pattern, value):
            return name
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
