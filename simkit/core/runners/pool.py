"""Pools and jobs, checked as they are made."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simkit.core.runners.decisions import PoolLimits
from simkit.ports.pods import GPU, is_dns_label, is_dns_name

MAX_TEXT_LENGTH = 1024
DEFAULT_IMAGE = "ubuntu:24.04"
_SPEC_FIELDS = {
    "image": "image",
    "serviceAccount": "service_account",
    "resourceLimits": "resource_limits",
    "resourceRequests": "resource_requests",
    "command": "command",
    "gpus": "gpus",
    "env": "env",
    "workspaceClaim": "workspace_claim",
    "idleTimeoutSeconds": "idle_timeout_s",
}
_DNS_NAME = "at most 253 of a-z, 0-9, '-' and '.', with a letter or digit at each end"


class RunnerError(Exception):
    """A request was refused. `reason` is a stable word for programs, such as "missing-org"."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[1]} ({self.reason})"


@dataclass(frozen=True)
class RunnerJob:
    """`name` is any text, unique within a pool. With a `claim`, the job gets a pod of its own."""

    name: str
    claim: str | None = None

    def __post_init__(self) -> None:
        if not self.name:
            raise RunnerError("missing-job-ref", "a job needs a name")
        if not _is_text(self.name):
            rule = f"printable text of at most {MAX_TEXT_LENGTH} characters"
            raise RunnerError("invalid-job-ref", f"a job's name must be {rule}")
        if self.claim is not None and not _is_name(self.claim):
            raise RunnerError("invalid-claim", f"job {self.name}: a claim must be {_DNS_NAME}")


@dataclass(frozen=True)
class RunnerPool:
    """`namespace` and `name` identify it. A resource map that is given replaces the default."""

    name: str
    org: str
    warm: int = 0
    max: int = 1
    namespace: str = "krate-org-default"
    image: str = DEFAULT_IMAGE
    service_account: str = "krate-runner"
    gpus: int = 0
    resource_limits: Mapping[str, str] = field(
        default_factory=lambda: {"cpu": "2", "memory": "4Gi"}, hash=False
    )
    resource_requests: Mapping[str, str] = field(
        default_factory=lambda: {"cpu": "500m", "memory": "1Gi"}, hash=False
    )
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    workspace_claim: str | None = None
    idle_timeout_s: float = 300.0
    command: Sequence[str] = ()  # It must keep running. With none, the image's own runs.

    def __post_init__(self) -> None:
        self._need(self.name, "missing-name", "it needs a name")
        self._need(self.org, "missing-org", "it needs an organisation")
        self._need(_is_count(self.warm, 0), "invalid-min-replicas", "warm must be 0, 1, 2, ...")
        self._need(_is_count(self.max, 1), "invalid-max-replicas", "max must be 1, 2, 3, ...")
        self._need(self.warm <= self.max, "replicas-conflict", "warm is above max")
        self._need(_is_name(self.name), "invalid-name", f"its name must be {_DNS_NAME}")
        is_label = isinstance(self.namespace, str) and is_dns_label(self.namespace)
        self._need(is_label, "invalid-namespace", "a namespace is at most 63 of a-z, 0-9 and '-'")
        self._check_template()

    @classmethod
    def from_resource(cls, resource: Mapping[str, Any] | None) -> RunnerPool:
        """From a RunnerPool custom resource, parsed from JSON or YAML. Unknown keys are ignored."""
        if not isinstance(resource, Mapping):
            raise RunnerError("missing-resource", "a RunnerPool resource must be a mapping")
        metadata, spec = (
            part if isinstance(part := resource.get(key), Mapping) else {}
            for key in ("metadata", "spec")
        )
        given = {ours: spec.get(theirs) for theirs, ours in _SPEC_FIELDS.items()}
        given["namespace"] = metadata.get("namespace")
        required = [spec.get(key) for key in ("organizationRef", "warmReplicas", "maxReplicas")]
        arguments: list[Any] = [metadata.get("name"), *required]
        return cls(*arguments, **{key: value for key, value in given.items() if value is not None})

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def limits(self) -> PoolLimits:
        return PoolLimits(self.warm, self.max)

    def _check_template(self) -> None:
        def need(holds: object, problem: str) -> None:
            self._need(holds, "invalid-spec", problem)

        need(_is_text(self.org), f"org must be text of at most {MAX_TEXT_LENGTH} characters")
        need(_is_text(self.image) and " " not in self.image, "image must be text with no space")
        need(_is_name(self.service_account), f"service_account must be {_DNS_NAME}")
        command = self.command
        is_words = isinstance(command, list | tuple) and all(isinstance(w, str) for w in command)
        need(is_words, 'command must be a list of words, such as ["sleep", "infinity"]')
        object.__setattr__(self, "command", tuple(command))
        claim = self.workspace_claim
        need(claim is None or _is_name(claim), f"workspace_claim must be {_DNS_NAME}")
        need(_is_count(self.gpus, 0), "gpus must be 0, 1, 2, ...")
        timeout_s = self.idle_timeout_s
        is_number = type(timeout_s) in (int, float) and not math.isnan(timeout_s)
        need(is_number and timeout_s >= 0, "idle_timeout_s must be a number, 0 or more")
        for name in ("resource_limits", "resource_requests", "env"):
            mapping = getattr(self, name)
            need(isinstance(mapping, Mapping), f"{name} must be a mapping")
            for key, value in mapping.items():
                # YAML reads `cpu: 2` as a number.
                is_plain = _is_text(key) and type(value) in (str, int, float)
                need(is_plain, f"{name}: {key!r} must name some text or a number")
            need(not (self.gpus and GPU in mapping), f"give gpus, or {GPU} in {name}, not both")
            object.__setattr__(self, name, {key: str(value) for key, value in mapping.items()})

    def _need(self, holds: object, reason: str, problem: str) -> None:
        if not holds:
            raise RunnerError(reason, f"pool {self.key[:100] if self.name else '?'}: {problem}")


def _is_count(value: object, least: int) -> bool:
    return type(value) is int and value >= least


def _is_text(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_TEXT_LENGTH and value.isprintable()


def _is_name(value: object) -> bool:
    return isinstance(value, str) and is_dns_name(value)
