"""The config, the ledger and the certificate, as files."""

import dataclasses
import json
from xml.etree import ElementTree

import msgspec
import pytest

from simkit.certify.config import load_config
from simkit.certify.ledger import FORMAT, Header, RunLedger
from simkit.certify.tracker import TrackedResource
from simkit.engine.outcome import Finding
from simkit.errors import InputError
from simkit.report.certificate import Certificate, ClauseResult, failed_ids
from simkit.report.formats import json_bytes, to_html, to_junit
from tests.certify.rig import ROOT

SAMPLES = ROOT / "tests/samples/certify"
HEADER = Header(FORMAT, "sk-0123abcd-", "runpod")


def read_ledger(path):
    with RunLedger.read(path, 0) as ledger:
        return [(entry.state, entry.resource.id) for entry in ledger.entries]


def sample_certificate(**changed):
    """The stored one, made again from results. `changed` goes into its failed clause."""
    stored = json.loads((SAMPLES / "certificate-v1.json").read_text())

    def result(clause):
        name, why = clause["id"], clause["note"]
        if clause["status"] == "failed":
            calls = tuple(clause["exchange"])
            why = Finding(name, name, why, "", command=clause["command"], exchange=calls)
            why = dataclasses.replace(why, **changed)
        facts = {"about": clause["text"], "kind": clause["kind"], "feature": clause["feature"]}
        return ClauseResult.of(name, clause["status"], why, **facts)

    certificate = msgspec.convert(stored | {"clauses": []}, Certificate)
    return msgspec.structs.replace(certificate, clauses=tuple(map(result, stored["clauses"])))


def test_version_1_of_each_format_still_opens():
    assert load_config(SAMPLES / "config-v1.toml").resource.usd_per_hour == 1.99
    states = [("removed", "m-1"), ("made", "m-2"), ("asked", "")]
    assert read_ledger(SAMPLES / "ledger-v1.jsonl") == states
    assert failed_ids(SAMPLES / "certificate-v1.json") == ["machines.list.every-page"]
    stored = json.loads((SAMPLES / "certificate-v1.json").read_text())
    added = {"met": {}, "level": "failed"}
    assert json.loads(json_bytes(sample_certificate().as_json())) == stored | added


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sets nothing"),
        ("format = 2\n[new]", "has format 2"),
        ("[caps]\nusd = -1", "caps.usd: Expected a number >= 0"),
        ("[caps]\nusd = nan", "caps.usd"),
        ("[caps]\nresorces = 1", "Did you mean 'resources'"),
        ('[target]\nToken = "hunter2"', "target.token_variable"),
        ("[deadlines]\npoll_s = 0", "deadlines.poll_s"),
        ("[resource.options]\nssh_key = 1", "resource.options: .*Did you mean 'ssh_keys'"),
        ("[resource.options]\nlease_ttl_s = 1", "resource.options: lease_ttl_s"),
        ('[resource.options]\nbucket = "s3://weights"', "resource.options: bucket"),
        ("target = 3", "target: Expected a table"),
    ],
)
def test_a_bad_config_is_named_with_its_place_and_cause(text, message, tmp_path):
    (path := tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        load_config(path)
    assert "c.toml" in str(caught.value) and "hunter2" not in str(caught.value)


def test_a_ledger_is_never_overwritten_nor_read_while_its_run_lasts(tmp_path):
    path = tmp_path / "ledger"
    with RunLedger.begin(path, HEADER) as ledger:
        ledger.add("machines", TrackedResource("sk-0123abcd-r1"), 0)
        with pytest.raises(InputError, match="still going"):
            RunLedger.read(path, 0)
    with pytest.raises(InputError, match="never overwritten"):
        RunLedger.begin(path, HEADER)
    assert read_ledger(path) == [("asked", "")]
    assert list(tmp_path.iterdir()) == [path]


def test_a_ledger_cut_at_any_byte_keeps_its_whole_lines(tmp_path):
    data, path = (SAMPLES / "ledger-v1.jsonl").read_bytes(), tmp_path / "ledger"
    for length in range(data.index(b"\n"), len(data), 7):
        path.write_bytes(data[:length])
        asked = sum(
            b'"asked"' in line and line.endswith(b"}}") for line in data[:length].split(b"\n")
        )
        assert len(read_ledger(path)) == asked


def test_a_ledger_that_names_something_without_its_prefix_is_refused(tmp_path):
    text = (SAMPLES / "ledger-v1.jsonl").read_text()
    for old, new, cause in (
        ("sk-0123abcd-r3", "production", "line 7"),
        ("sk-0123abcd-", "", "line 1"),
    ):
        (tmp_path / "ledger").write_text(text.replace(old, new))
        with pytest.raises(InputError, match=cause):
            read_ledger(tmp_path / "ledger")


def test_what_an_adapter_says_stays_text_in_the_page_and_the_xml():
    hostile = "<script>alert(1)</script>\x1b[2J"
    certificate = sample_certificate(message=hostile, exchange=(hostile,))
    certificate = msgspec.structs.replace(certificate, left=(hostile,), target=hostile)
    page = to_html(certificate.results, [certificate]).decode()
    assert "<script>" not in page and "\x1b" not in page and "&lt;script&gt;" in page
    suite = ElementTree.fromstring(to_junit(certificate.results, [certificate]))[0]
    assert (suite.get("tests"), suite.get("failures")) == ("5", "2")


def test_junit_never_shows_a_partial_certificate_as_green():
    certificate = sample_certificate()
    suite = ElementTree.fromstring(to_junit(certificate.results, [certificate]))[0]
    tags = [case[0].tag for case in suite.iter("testcase")]
    assert tags == ["system-out", "failure", "error", "skipped", "system-out"]
