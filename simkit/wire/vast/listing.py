"""A page of instances. Its token holds the last row's place, so no deletion shifts a page."""

import base64
import json
from collections import Counter
from typing import Any

import msgspec

from simkit.wire.messages import HttpError, Json, Request
from simkit.wire.vast import queries
from simkit.wire.vast.errors import NamedError

_MAX_PAGE_SIZE = 25
_PAGE_SIZE_FOR_ZERO = 5
_COMPUTED = ("dph_total", "num_gpus")


class _Sort(msgspec.Struct):
    col: str
    dir: str = "asc"


class Listing:
    def __init__(self, request: Request) -> None:
        def given(name: str, shape: Any, default: str) -> Any:
            return msgspec.json.decode(request.query.get(name) or default, type=shape)

        try:
            limit = given("limit", int, str(_MAX_PAGE_SIZE))
            self._order = [(it.col, it.dir) for it in given("order_by", list[_Sort], "[]")]
            self._columns = given("select_cols", list[str], '["*"]')
            filters = given("select_filters", Json, "{}")
            self._matches = queries.matcher(filters)
        except (msgspec.MsgspecError, RecursionError, HttpError) as error:
            raise NamedError(400, "invalid_request", f"a parameter is wrong: {error}") from None
        if computed := [column for column in _COMPUTED if column in filters]:
            raise NamedError(400, "invalid_request", f"{computed[0]} cannot be filtered")
        self._size = min(limit, _MAX_PAGE_SIZE) if limit > 0 else _PAGE_SIZE_FOR_ZERO
        token = request.query.get("after_token")
        try:
            self._after = token and msgspec.json.decode(base64.urlsafe_b64decode(token), type=Json)
        except (msgspec.MsgspecError, RecursionError, ValueError):
            raise NamedError(400, "invalid_token", "after_token is not from a listing") from None

    def page(self, instances: list[Json]) -> Json:
        key = queries.sort_key(self._order)
        matches = sorted(filter(self._matches, instances), key=key)
        rest = [row for row in matches if key(row) > key(self._after)] if self._after else matches
        rows = rest[: self._size]
        return {
            "success": True,
            "instances": [self._selected(row) for row in rows],
            "instances_found": len(rows),
            "total_instances": len(matches),
            "label_counts": Counter(row["label"] or "" for row in matches),
            "next_token": self._token(rows[-1]) if len(rest) > len(rows) else None,
        }

    def _selected(self, row: Json) -> Json:
        return row if "*" in self._columns else {name: row.get(name) for name in self._columns}

    def _token(self, row: Json) -> str:
        place = {column: row.get(column) for column, _ in self._order} | {"id": row["id"]}
        return base64.urlsafe_b64encode(json.dumps(place).encode()).decode()
