"""Checks a vendor's fake against its OpenAPI description, with generated sequences of requests.

Exits 1 if a reply does not fit its schema, a route raises, or too few replies are successes.
A gap in the fake, and a refusal that the description has no schema for, are listed and not counted.
"""

import argparse
import json
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jsonschema
from generated_requests import Generator

from simkit.engine.loading import load_vendor
from simkit.errors import InputError
from simkit.fakes.model import load_model
from simkit.faults.caller import Caller
from simkit.wire import Request, Response, Vendor
from simkit.wire.messages import Json
from simkit.wire.openapi.description import Description, Operation
from simkit.wire.openapi.reading import read_description
from simkit.wire.world import ServedWorld

REQUESTS_PER_SEQUENCE = 200
MIN_SUCCESS_SHARE = 1 / 3
PAUSES_S = (1, 5, 15, 120)  # Long enough for rate limits to clear and for machines to boot.


class Account:
    """One sequence's world, in virtual time. It is also the client's end of each request."""

    def __init__(self, vendor: type[Vendor], seed: int) -> None:
        self.world = ServedWorld(load_model("auto"), [vendor], 1.0, seed)
        self.world.gateway.on_unsupported = lambda error: self.gaps.extend(error.gaps)
        self.world.gateway.on_route_error = lambda error: self.raised.append(repr(error))
        self._vendor = self.world.gateway.vendor(vendor.name)
        self.gaps: list[str] = []
        self.raised: list[str] = []

    def send(self, request: Request, pause_s: float) -> Response:
        gateway, clock = self.world.gateway, self.world.kernel.clock
        awake: list[bool] = []
        clock.after(pause_s, lambda: awake.append(True))
        while not awake:
            clock.advance()
        key = next(iter(self._vendor.dummy_keys.values()), "dummy")
        headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        request = replace(request, headers=headers)
        self.gaps, self.raised = [], []
        self._responses: list[Response] = []
        found = gateway.by_url(request) or (self._vendor, request)
        flight = gateway.send(*found, Caller("client"), self)
        while not self._responses:
            clock.advance()
        flight.abandon()
        return self._responses[0]

    def head(self, response: Response) -> None:
        self._responses.append(response)

    def chunk(self, data: bytes) -> None: ...

    def end(self) -> None: ...

    def broken(self, how: str) -> None:
        self.raised.append(f"the connection was {how}")
        self.head(Response(500))


def validator_for(description: Description) -> Any:
    is_old = description.version.startswith("3.0")
    base = jsonschema.Draft4Validator if is_old else jsonschema.Draft202012Validator

    def or_null(check: Any) -> Any:
        def keyword(validator: Any, wanted: Any, value: Any, schema: Json) -> Any:
            is_spared = value is None and schema.get("nullable")
            if isinstance(value, str) and check is base.VALIDATORS["enum"]:
                wanted = [*wanted, *(word for it in wanted for word in _yaml_words(it))]
            return () if is_spared else check(validator, wanted, value, schema)

        return keyword

    keywords = {name: or_null(check) for name, check in base.VALIDATORS.items()}
    formats = jsonschema.FormatChecker(["date", "date-time", "ipv4", "uuid"])
    return jsonschema.validators.extend(base, keywords)(
        description.document, format_checker=formats
    )


def _yaml_words(value: object) -> tuple[str, ...]:
    """What a boolean among strings was, before a YAML 1.1 tool converted the description."""
    return ("on", "yes") if value is True else ("off", "no") if value is False else ()


def mismatches(validator: Any, schema: Json, body: bytes) -> Iterator[tuple[str, str]]:
    """Each one's place and keyword, and its message."""
    try:
        value = json.loads(body)
    except ValueError:
        yield "the body", "is not JSON"
        return
    for error in validator.evolve(schema=schema).iter_errors(value):
        error = jsonschema.exceptions.best_match([error])
        path = ".".join("*" if isinstance(it, int) else it for it in error.absolute_path)
        message = error.message[-200:]
        if error.validator == "required":
            absent = [name for name in error.validator_value if name not in error.instance]
            message = f"lacks {', '.join(absent)}"
        yield f"{path or 'the body'} ({error.validator})", message


class Validation:
    def __init__(self, description: Description) -> None:
        self._validator = validator_for(description)
        self.validated = self.successes = 0
        self.statuses: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self.gaps: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.refusals: dict[str, str] = {}
        self.errors: dict[str, str] = {}
        self.excused: dict[str, str] = {}

    def excuse(self, places: list[str]) -> None:
        self.excused = {place: self.errors.pop(place) for place in places if place in self.errors}

    def weight(self, operation: Operation) -> float:
        """Most requests go where they may yet succeed, and more of them create than delete."""
        name = str(operation)
        if not self.statuses[name] and self.gaps[name].total() >= 5:
            return 0.05
        return {"POST": 2, "PUT": 1.5, "DELETE": 0.7}.get(operation.method, 1)

    def add(self, operation: Operation, request: Request, reply: Response) -> None:
        name, is_success = str(operation), reply.status < 300
        self.statuses[name][reply.status] += 1
        key = operation.reply_key(reply.status)
        if not is_success:
            self.refusals[name] = f"{reply.body[:200]!r} for {_shown(request)}"
        elif key is None and any(it.startswith("2") for it in operation.replies):
            self.errors[f"{name} {reply.status}"] = "the description has no such status"
        schema = operation.replies.get(key or "")
        if reply.status == 204 or reply.stream is not None:
            schema = None
        if schema is None and not is_success:
            return
        self.validated += 1
        self.successes += is_success
        for place, message in mismatches(self._validator, schema, reply.body) if schema else ():
            self.errors[f"{name} {reply.status}: {place}"] = f"{message}, for {_shown(request)}"

    def lines(self, operations: list[Operation]) -> Iterator[str]:
        covered = 0
        for name in map(str, operations):
            statuses = self.statuses[name]
            has_succeeded = min(statuses, default=300) < 300
            covered += has_succeeded
            counts = [f"{status} x{count}" for status, count in sorted(statuses.items())]
            counts += [f"gap x{self.gaps[name].total()}"] if self.gaps[name] else []
            verdict = "covered" if has_succeeded else "refused" if statuses else "missing"
            yield f"{verdict}  {name}: {', '.join(counts)}"
            if verdict == "refused":
                yield f"           {self.refusals[name]}"
            if statuses:
                yield from (f"           {gap}" for gap, _ in self.gaps[name].most_common(3))
        yield from (f"excused  {place}: {message}" for place, message in self.excused.items())
        yield from (f"ERROR    {place}: {message}" for place, message in self.errors.items())
        yield (
            f"{self.validated:,} replies validated, {self.successes:,} of them successes, which "
            f"covered {covered} of {len(operations)} operations. Errors: {len(self.errors)}"
        )


def _shown(request: Request) -> str:
    query = f"?{request.query_string}" if request.query_string else ""
    return f"{request.path}{query} {request.body.decode()}".strip()[:300]


def validate(
    vendor: type[Vendor], description: Description, replies: int, given: Json, seed: int
) -> Validation:
    chance, operations = random.Random(seed), description.operations
    generator, validation = Generator(description, given, chance), Validation(description)
    # A client looks up sizes and regions first.
    look_ups = [it for it in operations if it.method == "GET" and "{" not in it.path]
    paths = {it.path for it in operations}
    for _ in range(1 + 20 * replies // REQUESTS_PER_SEQUENCE):
        account = Account(vendor, chance.randrange(2**32))
        generator.seen.clear()
        weights = [validation.weight(it) for it in operations]
        for operation in look_ups + chance.choices(operations, weights, k=REQUESTS_PER_SEQUENCE):
            request = generator.request(operation)
            if request.path != operation.path and request.path in paths:
                continue  # An id such as "global" has made it another operation.
            reply = account.send(request, chance.choice(PAUSES_S))
            if account.raised:
                failure = f"{operation}: {account.raised[0][:60]}"
                validation.errors[failure] = f"the route failed, for {_shown(request)}"
            elif account.gaps:
                validation.gaps[str(operation)].update(account.gaps)
            else:
                validation.add(operation, request, reply)
                if reply.status < 300:
                    is_json = reply.body and "json" in reply.headers.get("content-type", "")
                    generator.succeeded(operation, json.loads(reply.body) if is_json else None)
        if validation.validated >= replies:
            break
    return validation


def field_value(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vendor", help="a vendor's name, or path.py:Class")
    parser.add_argument("path", help="its OpenAPI description, in JSON or YAML")
    parser.add_argument("--replies", type=int, default=1000, help="validate at least this many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--value",
        type=field_value,
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="always send this, where neither the description nor a reply gives a valid value",
    )
    parser.add_argument(
        "--excuse",
        action="append",
        default=[],
        metavar="PLACE",
        help="list this mismatch and do not count it, since the description is known to be wrong",
    )
    asked = parser.parse_args()
    try:
        vendor, description = load_vendor(asked.vendor), read_description(asked.path)
        validation = validate(vendor, description, asked.replies, dict(asked.value), asked.seed)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    validation.excuse(asked.excuse)
    print("\n".join(validation.lines(description.operations)))
    needed = round(asked.replies * MIN_SUCCESS_SHARE)
    if validation.validated < asked.replies or validation.successes < needed:
        print(f"Too few: it takes {asked.replies:,} replies, and {needed:,} successes among them")
        return 1
    return 1 if validation.errors else 0


if __name__ == "__main__":
    sys.exit(main())
