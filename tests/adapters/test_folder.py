"""What is particular to objects as files. The storage contract covers the rest."""

import asyncio
import contextlib
import errno
import os
import random
import shutil

import pytest

from simkit.adapters import AdapterError, AdapterSettings, FolderAdapter
from simkit.ports import InvalidRequest, NotFound, OutcomeUnknown, QuotaExceeded, Unavailable

pytestmark = pytest.mark.asyncio


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "root").mkdir()
    return FolderAdapter(AdapterSettings(options={"root": str(tmp_path / "root")}))


def files(path):
    return sorted(str(each.relative_to(path)) for each in path.rglob("*") if each.is_file())


def failing(number):
    def fail(*args, **kwargs):
        raise OSError(number, os.strerror(number))

    return fail


async def test_an_object_is_a_plain_file_and_its_folders_go_with_it(folder):
    await folder.put("s3://b/v1/deep/index.json", b"{}")
    assert files(folder.root) == ["b/v1/deep/index.json"]
    await folder.delete("s3://b/v1/deep/index.json")
    assert list(folder.root.rglob("*")) == [folder.root / "b"]


async def test_any_uri_is_stored_below_the_root_or_refused(folder, tmp_path):
    generator = random.Random(1)
    parts = ["..", ".", "", "a", "b", "\0", "é", "x" * 300, "\ud800", "\\", "*", "?"]
    stored = set()
    for _ in range(300):
        uri = "s3://" + "/".join(generator.choices(parts, k=generator.randint(1, 3)))
        with contextlib.suppress(InvalidRequest):
            await folder.put(uri, b"x")
            stored.add(f"root/{uri[5:]}")
    assert files(tmp_path) == sorted(stored) != []


async def test_a_key_cannot_be_both_a_file_and_a_folder(folder):
    await folder.put("s3://b/a/b", b"x")
    for uri in ("s3://b/a", "s3://b/a/b/c", "s3://b/a/b/c/d"):
        with pytest.raises(InvalidRequest):
            await folder.put(uri, b"y")
        await folder.delete(uri)
    assert files(folder.root) == ["b/a/b"]


@pytest.mark.parametrize(
    ("number", "kind"), [(errno.ENOSPC, QuotaExceeded), (errno.EIO, OutcomeUnknown)]
)
async def test_a_failed_write_leaves_nothing(folder, monkeypatch, number, kind):
    monkeypatch.setattr(os, "fsync", failing(number))
    with pytest.raises(kind):
        await folder.put("s3://b/k", b"x")
    assert files(folder.root) == []


async def test_a_killed_writers_draft_is_never_read_and_a_delete_removes_it(folder, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OutcomeUnknown):
        patch.setattr(os, "link", failing(errno.EIO))
        patch.setattr(type(folder.root), "unlink", failing(errno.EIO))
        await folder.put("s3://b/k", b"x")
    assert len(files(folder.root)) == 1
    with pytest.raises(NotFound):
        await folder.get("s3://b/k")
    await folder.delete("s3://b/k")
    assert files(folder.root) == []


async def test_a_delete_does_not_break_a_put_into_the_same_folder(folder):
    async def churn(name):
        for _ in range(20):
            await folder.put(f"s3://b/shared/deep/{name}", b"x")
            await folder.delete(f"s3://b/shared/deep/{name}")

    await asyncio.gather(*map(churn, "abc"))
    assert files(folder.root) == []


async def test_a_root_that_has_gone_is_not_an_empty_store(folder):
    shutil.rmtree(folder.root)
    for call in (folder.get("s3://b/k"), folder.put("s3://b/k", b""), folder.delete("s3://b/k")):
        with pytest.raises(Unavailable):
            await call
    with pytest.raises(AdapterError, match="is not a folder"):
        FolderAdapter(folder.settings)
