"""A certificate as JSON, as JUnit XML and as a page."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import msgspec

from simkit.certify.results import Certificate, ClauseResult, cleanup_result, report
from simkit.errors import InputError
from simkit.report.page import render_page
from simkit.report.terminal import printable

_TEMPLATE = Path(__file__).with_name("certificate.html")


def write_all(certificates: Sequence[Certificate], folder: Path) -> None:
    files = {"report.json": to_json(report(certificates)), "junit.xml": to_junit(certificates)}
    for certificate in certificates:
        stem = f"certificate-{certificate.port}"
        files[f"{stem}.json"] = to_json(certificate.as_json())
        files[f"{stem}.xml"] = to_junit([certificate])
        files[f"{stem}.html"] = to_page(certificate).encode()
    for name, data in files.items():
        try:
            (folder / name).write_bytes(data)
        except OSError as error:
            raise InputError(f"cannot write {folder / name}: {error.strerror}") from None


def to_json(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def to_page(certificate: Certificate) -> str:
    title = f"{certificate.adapter.name}: the {certificate.port} port"
    return render_page(_TEMPLATE, title=title, certificate=certificate)


def to_junit(certificates: Sequence[Certificate]) -> bytes:
    root = ElementTree.Element("testsuites")
    for certificate in certificates:
        _add_suite(root, certificate)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _tag(clause: ClauseResult) -> str | None:
    """What keeps a certificate from being full is never a skip, which dashboards show as green."""
    if clause.status == "passed":
        return None
    return {"pass": "skipped", "fail": "failure", "inconclusive": "error"}[clause.verdict]


def _add_suite(root: ElementTree.Element, certificate: Certificate) -> None:
    clauses, adapter = [*certificate.clauses, cleanup_result(certificate)], certificate.adapter
    tags = [_tag(clause) for clause in clauses]
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=printable(f"{adapter.name} {certificate.port} ({certificate.mode})"),
        tests=str(len(clauses)),
        failures=str(tags.count("failure")),
        errors=str(tags.count("error")),
        skipped=str(tags.count("skipped")),
        time=f"{sum(clause.seconds for clause in clauses):.3f}",
    )
    properties = ElementTree.SubElement(suite, "properties")
    names = ("standing", "mode", "target", "kit_version", "contract_version", "command")
    facts = {name: getattr(certificate, name) for name in names}
    for name, value in (facts | {"adapter_version": adapter.version}).items():
        ElementTree.SubElement(properties, "property", name=name, value=printable(str(value)))
    for clause, tag in zip(clauses, tags, strict=True):
        group, seconds = printable(f"{adapter.name}.{certificate.port}"), f"{clause.seconds:.3f}"
        case = ElementTree.SubElement(
            suite, "testcase", classname=group, name=clause.id, time=seconds
        )
        if tag is not None:
            said = "known failure" if clause.known and clause.status == "failed" else clause.status
            problem = ElementTree.SubElement(case, tag, message=printable(f"{said}: {clause.note}"))
            problem.text = printable("\n".join([clause.text, *clause.exchange, clause.command]))
