import asyncio
import uuid
from types import SimpleNamespace

import pytest

import simkit
from simkit.suites.host import tracked_ids


def tracked(*ids):
    return asyncio.run(tracked_ids(SimpleNamespace(tracked=lambda: list(ids))))


def test_an_id_is_anything_that_can_be_written_as_one():
    assert tracked("m-1", 2, uuid.UUID(int=3)) == [str(uuid.UUID(int=3)), "2", "m-1"]
    with pytest.raises(simkit.InputError, match="a list of ids, and gave a dict"):
        tracked({"id": "m-1"})
