"""Whatever a parser is given, it has a result or a clear error, and leaves the file as it was.

Traces, probe tokens and the vendors' protocols have such a test beside their other ones.
"""

import asyncio
import base64
import json
import re
import zlib
from pathlib import Path

import pytest

from simkit import InputError
from simkit.certify.config import load_config
from simkit.certify.recording.file import read_recording
from simkit.cli.settings import resolve
from simkit.core import (
    FileStore,
    MachineLedger,
    ResourceError,
    ResourceManager,
    RunnerError,
    RunnerPool,
    Submitter,
    SubmitterSettings,
    WeightIndex,
    WeightUpdateError,
)
from simkit.core.runners.runner import read_runner
from simkit.core.submitter.candidate_files import CandidateFileError, load_candidates
from simkit.engine import token
from simkit.fakes.model import load_model
from simkit.faults.kinds import Selection
from simkit.files.toml import read_toml
from simkit.ports import (
    EndpointCapabilities,
    MachineCapabilities,
    Pod,
    PodSpec,
    StateError,
    WeightVersion,
)
from simkit.report.baseline import Baseline
from simkit.report.certificate import failed_ids
from simkit.whatif.loading import load_plan
from simkit.whatif.settings import parse_setting
from simkit.workers.saved import SavedFailures
from tests.certify.test_files import read_ledger
from tests.damage import damaged
from tests.engine.test_token import signed

SAMPLES = Path(__file__).parent / "samples"
COPIES = 200


class Unused:
    """A cloud for a controller that only reads its state."""

    def __init__(self, capabilities):
        self.capabilities = capabilities


def read_resources(path):
    manager = ResourceManager(Unused(EndpointCapabilities(0, 0)), FileStore(path))
    return [record.fingerprint for record in asyncio.run(manager.tracked())]


def read_machines(path):
    return asyncio.run(MachineLedger(Unused(MachineCapabilities(0, 0)), FileStore(path)).tracked())


def read_reservations(path):
    return asyncio.run(Submitter(None, SubmitterSettings(state_file=path)).reservations())


def read_weight_index(path):
    version = WeightVersion("v1", "model", "checkpoint", uri=str(path))
    return WeightIndex.parse(path.read_bytes(), version).uris(version)


def read_keys(path):
    return [candidate.key for candidate in load_candidates(path)]


# Each sample, the name that it is read under, its reader, and the reader's error.
FILES = [
    ("baseline-v1.toml", "", Baseline, InputError),
    ("baseline-v2.toml", "", Baseline, InputError),
    ("failures-v1.json", "failures.json", lambda p: SavedFailures(p.parent, "", ""), InputError),
    ("machines-v1.json", "", read_machines, StateError),
    ("model-v1.toml", "", load_model, InputError),
    ("resources-v1.json", "", read_resources, ResourceError),
    ("resources-v2.json", "", read_resources, ResourceError),
    ("settings-v1.toml", "pyproject.toml", lambda path: resolve("nightly"), InputError),
    ("certify/baseline-v1.toml", "", Baseline, InputError),
    ("certify/certificate-v1.json", "", failed_ids, InputError),
    ("certify/config-v1.toml", "", load_config, InputError),
    ("certify/exchanges-v1.jsonl", "", read_recording, InputError),
    ("certify/ledger-v1.jsonl", "", read_ledger, InputError),
    ("certify/report-v1.json", "", failed_ids, InputError),
    ("submitter/candidates.csv", "", read_keys, CandidateFileError),
    ("submitter/candidates.json", "", read_keys, CandidateFileError),
    ("submitter/candidates.md", "", read_keys, CandidateFileError),
    ("submitter/candidates.txt", "", read_keys, CandidateFileError),
    ("submitter/state-list-of-keys.json", "", read_reservations, StateError),
    ("submitter/state-v1.json", "", read_reservations, StateError),
    ("weights-v1/v1/index.json", "", read_weight_index, WeightUpdateError),
    ("whatif/whatif-v1.toml", "", lambda path: load_plan(path, {}), InputError),
]
VERSIONED = [row for row in FILES if "-v1" in row[0]]


def survives(sample, read, error_type, naming=""):
    read(sample)
    outcomes = set()
    for data in damaged(sample, COPIES):
        try:
            read(data)
            outcomes.add("read")
        except error_type as error:
            assert naming in str(error), data
            outcomes.add("refused")
        except Exception as error:
            error.add_note(f"the input was {data!r}")
            raise
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(("sample", "name", "read", "error_type"), FILES, ids=[f[0] for f in FILES])
def test_any_file(sample, name, read, error_type, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.csv").symlink_to(SAMPLES / "whatif/jobs.csv")
    path = tmp_path / (name or Path(sample).name)

    def save_and_read(data):
        path.write_bytes(data)
        try:
            read(path)
        finally:
            assert path.read_bytes() == data

    # An error in a what-if may be in the trace that it names, which is in the same folder.
    naming = str(tmp_path) if "whatif" in sample else path.name
    survives((SAMPLES / sample).read_bytes(), save_and_read, error_type, naming)


@pytest.mark.parametrize(
    ("sample", "name", "read", "error_type"), VERSIONED, ids=[row[0] for row in VERSIONED]
)
def test_a_newer_file_is_refused_as_such_whatever_else_it_holds(
    sample, name, read, error_type, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / (name or Path(sample).name)
    if path.suffix == ".toml":
        newer = "[tool.simkit]\n" * (name == "pyproject.toml") + "novel = 1\nformat = 99\n"
    else:
        keys = re.findall(r'"(\w+)":', (SAMPLES / sample).read_text())
        newer = json.dumps(dict.fromkeys(["novel", *keys], False) | {"format": 99})
    path.write_text(newer)
    with pytest.raises(error_type, match=rf"{path.name}.* format 99\b.* reads \d"):
        read(path)
    assert path.read_text() == newer


@pytest.mark.parametrize("sample", ["token-v1.txt", "probe-token-v1.txt"])
def test_a_newer_token_is_refused_as_such(sample):
    with pytest.raises(InputError, match=r"format 2\b.* reads 1"):
        token.decode((SAMPLES / sample).read_text().replace("sk1_", "sk2_", 1))


def test_the_failed_clauses_of_a_report_of_version_1_are_found():
    assert failed_ids(SAMPLES / "certify/report-v1.json") == ["machines.list.every-page"]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("9" * 5000, "line 2: a number may have 100 digits"),
        ("[0x" + "f" * 5000 + "]", "pool.size: a number may have 100 digits"),
        (r'"a\u0000"', "pool.size: text cannot hold a null"),
    ],
    ids=["decimal", "hexadecimal", "null"],
)
def test_a_value_that_could_not_be_shown_or_opened_is_refused_at_once(value, words, tmp_path):
    (tmp_path / "a.toml").write_text(f"[pool]\nsize = {value}")
    with pytest.raises(InputError, match=words):
        read_toml(tmp_path / "a.toml")


def test_any_content_of_a_token_with_a_good_checksum():
    text = (SAMPLES / "token-v1.txt").read_text().strip().removeprefix("sk1_")
    content = zlib.decompress(base64.urlsafe_b64decode(text + "==")[:-4], wbits=-15)
    survives(content, lambda data: token.decode(signed(data)), InputError, "token")


def test_any_selection_of_faults():
    def read(data):
        Selection(data.decode(errors="replace").split()).allows("kill", "disk.write")

    survives(b"lost-reply\nkill@disk\nerror@endpoints.get\nall@pods", read, InputError, "fault")


def test_any_runner_pool_resource():
    def read(data):
        try:
            resource = json.loads(data)
        except (ValueError, RecursionError):
            resource = data
        RunnerPool.from_resource(resource)

    spec = {"organizationRef": "acme", "warmReplicas": 1, "maxReplicas": 4, "gpus": 1}
    spec |= {"env": {"MODE": "ci"}, "resourceLimits": {"cpu": 2}, "idleTimeoutSeconds": 60}
    resource = {"metadata": {"name": "gpu", "namespace": "ci"}, "spec": spec}
    survives(json.dumps(resource, indent=1).encode(), read, RunnerError)


def test_any_annotations_on_a_runners_pod():
    stored = json.loads((SAMPLES / "runner-pod-v1.json").read_text())

    def read(data):
        pairs = (line.partition("=") for line in data.decode(errors="replace").split("\n"))
        annotations = {key: value for key, _, value in pairs}
        read_runner(Pod(spec=PodSpec("image"), **stored | {"annotations": annotations}), "")

    lines = "\n".join(f"{key}={value}" for key, value in stored["annotations"].items())
    survives(lines.encode(), read, RunnerError, stored["name"])
    with pytest.raises(RunnerError, match=r"format 2\b.* reads 1"):
        read(b"simkit/format=2")


def test_the_settings_of_version_1_keep_their_meaning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").symlink_to(SAMPLES / "settings-v1.toml")
    quick, nightly = resolve(None), resolve("nightly")
    assert (quick.targets, quick.runs, quick.saved) == (["lock-safety", "tests/sim"], 200, False)
    assert (nightly.runs, nightly.seconds, nightly.seed, nightly.jobs) == (None, 7200, "random", 2)


def test_a_number_in_quotes_is_named_as_such(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[tool.simkit]\nseed = "1"')
    (tmp_path / "baseline.toml").write_text('format = "1"')
    with pytest.raises(InputError, match="seed: write a number without quotes"):
        resolve(None)
    with pytest.raises(InputError, match="format: Expected a whole number, got text"):
        Baseline(tmp_path / "baseline.toml")


def test_a_sample_of_a_format_of_ours_is_named_for_its_version():
    theirs = r"submitter/(candidates\.\w+|state-list-of-keys\.json)"
    theirs += r"|whatif/.*(csv|txt|swf|(jobs|gitlab|buildkite|pods|sacct)\.json)"
    ours = r"([a-z]+/)?[a-z-]+-v\d+(\.[a-z]+|/.+)"
    names = [path.relative_to(SAMPLES).as_posix() for path in SAMPLES.rglob("*.*")]
    assert [name for name in names if not re.fullmatch(f"{ours}|{theirs}", name)] == []


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("workload.until=0x" + "f" * 5000, "workload.until: a number may have 100 digits"),
        ("workload.until=1e308", "workload.until: .* thousands of years"),
        ("workload.since=-1e308", "workload.since: .* thousands of years"),
        ("workload.where.duration=" + "[" * 50_000, "1,000 characters at most"),
        ("pool.size=" + "1.." * 3000 + "1", "pool.size"),
    ],
    ids=["digits", "late", "early", "pattern", "ranges"],
)
def test_a_setting_far_beyond_any_use_is_refused(setting, words):
    settings = dict([parse_setting(setting)])
    with pytest.raises(InputError, match=words):
        load_plan(
            SAMPLES / "whatif/whatif-v1.toml",
            {"workload.trace": str(SAMPLES / "whatif/dated.csv")} | settings,
        )
