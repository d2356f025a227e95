"""SQL's own clock and random numbers, made the run's."""

import functools
import math
import os
import sqlite3

from simkit.kernel import wallclock
from simkit.kernel.context import real_world, running

# Where each function takes its time value, which is "now" if it is left out.
_TIME_AT = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "strftime": 1}
if sqlite3.sqlite_version_info >= (3, 38):
    _TIME_AT["unixepoch"] = 0
_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


class Functions:
    def __init__(self) -> None:
        self._calculator = sqlite3.connect(":memory:", check_same_thread=False)

    def close(self) -> None:
        self._calculator.close()

    def add_to(self, connection: sqlite3.Connection) -> None:
        for name in _TIME_AT:
            # Or it could not be used in an index. SQLite still calls it for each statement.
            function = functools.partial(self._at_virtual_time, name)
            connection.create_function(name, -1, function, deterministic=True)
        for keyword, name in _KEYWORDS.items():
            connection.create_function(keyword, 0, functools.partial(self._at_virtual_time, name))
        connection.create_function("random", 0, lambda: int.from_bytes(os.urandom(8), signed=True))
        connection.create_function("randomblob", 1, lambda size: os.urandom(max(int(size or 0), 1)))

    def _at_virtual_time(self, name: str, *given: object) -> str | float | None:
        arguments, at = list(given), _TIME_AT[name]
        if len(arguments) == at or (arguments[at:] and str(arguments[at]).lower() == "now"):
            now_s = math.floor(wallclock.wall_time_s(running()) * 1000) / 1000
            arguments[at : at + 1] = [now_s, "unixepoch"]
        query = f"SELECT {name}({', '.join('?' * len(arguments))})"
        with real_world():
            result: str | float | None = self._calculator.execute(query, arguments).fetchone()[0]
        return result
