"""The pods of a pool, and the labels and annotations that are the controller's only state."""

import functools
import hashlib
import json
import re
import uuid

from simkit.core.runners.pool import DEFAULT_IMAGE, RunnerJob, RunnerPool
from simkit.ports.pods import GPU, Pod, PodSpec

FORMAT = "1"
MANAGED_BY = "app.kubernetes.io/managed-by"
SELECTOR = f"{MANAGED_BY}=simkit"
POOL_LABEL = "krate.a5c.ai/pool"
FORMAT_NOTE = "simkit/format"
TEMPLATE_NOTE = "simkit/template"
JOB_NOTE = "simkit/job"
DIRECTORY_NOTE = "simkit/directory"
WORKSPACE_PATH = "/workspace"
ANNOTATIONS_PATH = "/etc/runner/annotations"
# In the place of a template, so that no second job is ever given the pod.
SINGLE_USE = "single-use"
# The default image's own command is a shell, which exits at once with no terminal.
_DEFAULT_COMMANDS = {DEFAULT_IMAGE: ("sleep", "infinity")}
_MAX_LABEL_LENGTH = 63
_DIGEST_LENGTH = 12
_SUFFIX_LENGTH = 10


@functools.lru_cache(maxsize=1024)
def slug(text: str) -> str:
    """A label value and directory name. Different texts give different ones."""
    if re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", text) and len(text) <= _MAX_LABEL_LENGTH:
        return text
    # Text that is kept as it is never has two dashes in a row, so the two forms cannot meet.
    return f"{_stem(text, _MAX_LABEL_LENGTH - _DIGEST_LENGTH - 2)}--{_digest(text)}"


def runner_name(pool: RunnerPool) -> str:
    """Never used twice, and short enough to be a label value and a host name."""
    stem = _stem(f"runner-{pool.name}", _MAX_LABEL_LENGTH - _SUFFIX_LENGTH - 1)
    return f"{stem}-{uuid.uuid4().hex[:_SUFFIX_LENGTH]}"


def template_of(pool: RunnerPool) -> str:
    """Changes when a pool's existing pods can no longer stand in for new ones."""
    fields = [pool.org, pool.image, pool.service_account, pool.gpus, pool.workspace_claim]
    if pool.command:
        fields.append(json.dumps(pool.command))
    maps = [pool.resource_limits, pool.resource_requests, pool.env]
    return _digest(json.dumps(fields + [sorted(mapping.items()) for mapping in maps]))


def assignment(job: RunnerJob) -> dict[str, str]:
    """What tells a pod its job, and its directory below the workspace."""
    return {JOB_NOTE: job.name, DIRECTORY_NOTE: "." if job.claim else slug(job.name)}


def new_pod(pool: RunnerPool, job: RunnerJob | None = None) -> Pod:
    name = runner_name(pool)
    env = {**pool.env, "KRATE_ORG": pool.org, "KRATE_WORKSPACE_PATH": WORKSPACE_PATH}
    notes = {FORMAT_NOTE: FORMAT, TEMPLATE_NOTE: template_of(pool)}
    claim = pool.workspace_claim
    if job is not None:
        notes |= assignment(job)
    # Env cannot change, so only a pod that will never have another job may name its job there.
    if job is not None and job.claim is not None:
        claim, env["KRATE_RUN_ID"], notes[TEMPLATE_NOTE] = job.claim, job.name, SINGLE_USE
    gpus = {GPU: str(pool.gpus)} if pool.gpus else {}
    limits, requests = {**pool.resource_limits, **gpus}, {**pool.resource_requests, **gpus}
    spec = PodSpec(
        pool.image,
        pool.service_account,
        env,
        limits,
        requests,
        claim,
        WORKSPACE_PATH,
        ANNOTATIONS_PATH,
        command=tuple(pool.command) or _DEFAULT_COMMANDS.get(pool.image, ()),
    )
    labels = {
        MANAGED_BY: "simkit",
        POOL_LABEL: slug(pool.name),
        "krate.a5c.ai/org": slug(pool.org),
        "krate.a5c.ai/runner": name,
    }
    return Pod(pool.namespace, name, spec, labels, notes)


def belongs_to(pod: Pod, pool: RunnerPool) -> bool:
    return pod.namespace == pool.namespace and pod.labels.get(POOL_LABEL) == slug(pool.name)


def _stem(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-") or "x"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]
