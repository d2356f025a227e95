"""Runs a GraphQL request with graphql-core, where there is no event loop.

Its executor is run synchronously. When it meets a field that needs a port, it is stopped, the field
is awaited, and it runs again with that answer remembered.
"""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import graphql

from simkit.ports import Rejected, Unavailable
from simkit.wire.messages import HttpError, Unsupported

MAX_TOKENS = 5000
MAX_OPERATIONS = 50
_SCHEMA = graphql.build_schema(Path(__file__).with_name("schema.graphql").read_text("utf-8"))
# The rule against overlapping fields takes time that grows with the square of a query's length.
_RULES = [r for r in graphql.specified_rules if r is not graphql.OverlappingFieldsCanBeMergedRule]
_RULES.append(graphql.NoSchemaIntrospectionCustomRule)
_UNKNOWN_NAME = re.compile(
    r"Cannot query field '\w+' on type '\w+'|Unknown (argument|type) '\w+'|unknown field '\w+'"
    r"|Field '\w+' is not defined by type '\w+'|introspection has been disabled"
)


class _Waiting(BaseException):
    """Not an `Exception`, which the executor would report as the field's own error."""


async def execute(
    query: str, variables: Mapping[str, Any] | None, operation: str | None, root: Mapping[str, Any]
) -> dict[str, Any]:
    """A value in `root`, or below it, is plain or is an async function of the field's arguments."""
    answers: dict[tuple[str | int, ...], Any] = {}

    def resolve(source: Mapping[str, Any], info: Any, **given: Any) -> Any:
        if not callable(value := source.get(info.field_name)):
            return value
        if (path := tuple(info.path.as_list())) in answers:
            return answers[path]
        if len(answers) == MAX_OPERATIONS:
            # The earlier ones have taken effect, so the request as a whole must not fail.
            return graphql.GraphQLError(f"a request may have {MAX_OPERATIONS} operations at most")
        raise _Waiting(path, functools.partial(value, **_without_nulls(given)))

    document = _checked(query)
    while True:
        try:
            result = graphql.execute_sync(
                _SCHEMA,
                document,
                root,
                variable_values=dict(variables or {}),
                operation_name=operation,
                field_resolver=resolve,
            )
        except _Waiting as waiting:
            path, work = waiting.args
        else:
            if result.data is None and result.errors:
                raise _refusal(result.errors[0])
            return dict(result.formatted)
        answers[path] = await _answer(work)


async def _answer(work: Any) -> Any:
    """The service's refusal is an error of one field. Trouble on the way fails the request."""
    try:
        return await work()
    except Unavailable:
        raise
    except Rejected as error:
        return graphql.GraphQLError(str(error), extensions={"code": "RUNPOD"})


@functools.lru_cache(maxsize=64)
def _checked(query: str) -> graphql.DocumentNode:
    try:
        document = graphql.parse(query, max_tokens=MAX_TOKENS)
        errors = graphql.validate(_SCHEMA, document, _RULES, max_errors=1)
    except graphql.GraphQLError as error:
        errors = [error]
    except RecursionError:
        raise HttpError(400, "the query is nested too deeply") from None
    if errors:
        raise _refusal(errors[0])
    return document


def _refusal(error: graphql.GraphQLError) -> HttpError:
    # Only the name is repeated: the whole message may quote an environment with its secrets.
    if match := _UNKNOWN_NAME.search(error.message):
        return Unsupported(f"this in RunPod's GraphQL: {match[0]}")
    return HttpError(400, error.message)


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
