import asyncio
import json
import subprocess
import sys

import msgspec
import pytest

from simkit.core import FileStore
from simkit.core.state import VersionedState
from simkit.ports import StateError


class Counts(msgspec.Struct):
    total: int = 0


def test_an_old_format_is_migrated_and_saved_as_the_new(tmp_path):
    path = tmp_path / "state.json"
    path.write_text('{"format": 1, "count": 4}')
    state = VersionedState(FileStore(path), Counts, [lambda old: {"total": old["count"]}])

    async def add():
        async with state.change() as counts:
            counts.total += 1

    asyncio.run(add())
    assert json.loads(path.read_text()) == {"format": 2, "total": 5}


def test_a_real_process_holds_the_lock_until_it_is_killed(tmp_path):
    program = (
        "import asyncio, sys; from simkit.core import FileStore\n"
        "async def main():\n"
        "    async with FileStore(sys.argv[1]).lock('../a name', 5):\n"
        "        print(flush=True); await asyncio.sleep(60)\n"
        "asyncio.run(main())"
    )

    async def take(name, timeout_s):
        async with FileStore(tmp_path / "s").lock(name, timeout_s):
            return True

    command = [sys.executable, "-c", program, tmp_path / "s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            with pytest.raises(StateError, match="was not free"):
                asyncio.run(take("../a name", 0.05))
            assert asyncio.run(take("../A name", 0))
        finally:
            holder.kill()
    assert asyncio.run(take("../a name", 5))
    assert [path.name for path in tmp_path.iterdir()] == ["s.locks"]
