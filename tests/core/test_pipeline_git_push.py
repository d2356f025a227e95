"""The git push pipeline with real git, local bare repositories and a script for the hosting CLI."""

import asyncio
import os
import shutil
import subprocess

import pytest

from simkit.core import GitPushPipeline, RunRegistry, SubprocessRunner
from simkit.core.pipelines.git_push import same_repository

pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("git"), reason="needs git")

HOSTING_CLI = """
echo "$*" >> "$0.calls"
echo "signed in with $GH_TOKEN"
bare="$(dirname "$0")/$3.git"
case "$2" in
  view) [ -d "$bare" ] ;;
  create) git init -q --bare "$bare" ;;
esac
"""


def git(folder, *arguments):
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=True)
    return done.stdout.decode().strip()


class Site:
    def __init__(self, root):
        self.root = root
        self.work = root / "my work"
        self.bare = root / "me" / "project.git"
        self.work.mkdir()
        (self.work / "train.py").write_text("one")
        (root / "cli").write_text(HOSTING_CLI)

    def push(self, **options):
        pipeline = GitPushPipeline(
            options.pop("folder", self.work),
            "me/project",
            url=str(self.bare),
            hosting_cli=("sh", str(self.root / "cli")),
            author=("A Person", "person@example.test"),
            **options,
        )

        async def main():
            runs = RunRegistry(SubprocessRunner())
            return await runs.wait(runs.start(pipeline, log_path=self.root / "log"))

        return asyncio.run(main())

    @property
    def calls(self):
        path = self.root / "cli.calls"
        return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GIT_", "GH_", "GITHUB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    return Site(tmp_path)


def test_a_plain_folder_becomes_a_private_repository(site):
    message = "--amend $(touch oops) 'quoted'"
    report = site.push(message=message, branch="trunk", token="tok-123")
    assert report.status == "succeeded", report
    assert report.outputs["commit"] == git(site.bare, "rev-parse", "trunk")
    assert git(site.bare, "log", "--format=%an: %s", "trunk") == f"A Person: {message}"
    assert site.calls[-1] == "repo create me/project --private"
    log = (site.root / "log").read_text()
    assert "signed in with ***" in log
    assert f"commit: {report.outputs['commit']}" in log
    assert "tok-123" not in log + (site.work / ".git" / "config").read_text()


def test_later_pushes_create_nothing_and_commit_only_changes(site):
    first, same = site.push(public=True), site.push()
    (site.work / "train.py").write_text("two")
    changed = site.push()
    assert first.outputs["commit"] == same.outputs["commit"] != changed.outputs["commit"]
    assert git(site.bare, "show", "main:train.py") == "two"
    assert [call for call in site.calls if "create" in call] == ["repo create me/project --public"]


@pytest.mark.parametrize("key", ["url", "pushurl"])
def test_an_origin_that_leads_elsewhere_stops_the_push_unless_forced(site, key):
    other = site.root / "other.git"
    git(site.root, "init", "--bare", other)
    git(site.work, "init")
    git(site.work, "remote", "add", "origin", site.bare)
    git(site.work, "config", f"remote.origin.{key}", other)
    stopped = site.push()
    assert stopped.status == "failed"
    assert f"origin is {other}" in stopped.message
    assert site.calls == []
    assert git(site.work, "status", "--short") == "?? train.py"
    forced = site.push(force=True)
    assert forced.outputs["commit"] == git(site.bare, "rev-parse", "main")
    assert git(other, "for-each-ref") == ""


def test_force_overwrites_only_commits_that_this_clone_has_seen(site):
    site.push()
    me = ("-c", "user.name=B", "-c", "user.email=b@example.test")
    git(site.work, *me, "commit", "--amend", "-m", "rewritten")
    assert "step push exited" in site.push().message
    assert site.push(force=True).outputs["commit"] == git(site.bare, "rev-parse", "main")
    theirs = git(site.bare, *me, "commit-tree", "main^{tree}", "-p", "main", "-m", "theirs")
    git(site.bare, "update-ref", "refs/heads/main", theirs)
    (site.work / "train.py").write_text("mine")
    assert site.push(force=True).status == "failed"
    assert git(site.bare, "rev-parse", "main") == theirs


def test_a_folder_inside_another_repository_is_pushed_alone(site):
    git(site.root, "init")
    assert site.push().status == "succeeded"
    assert git(site.bare, "ls-tree", "-r", "--name-only", "main") == "train.py"


def test_bad_input_changes_nothing(site):
    assert "check-branch" in site.push(branch="a..b").message
    assert "missing: No such file" in site.push(folder=site.root / "missing").message
    assert not (site.work / ".git").exists()
    with pytest.raises(ValueError, match="owner/name"):
        GitPushPipeline(site.work, "--public")


@pytest.mark.parametrize(
    ("url", "same"),
    [
        ("git@example.test:Me/Project.git", True),
        ("ssh://git@example.test:22/me/project", True),
        ("https://***@EXAMPLE.test/me/project/", True),
        ("https://example.test/me/project-2.git", False),
        ("https://other.test/me/project.git", False),
        ("/me/project.git", False),
    ],
)
def test_which_urls_are_the_same_repository(url, same):
    assert same_repository(url, "https://example.test/me/project.git") is same


def test_a_probe_that_is_killed_does_not_lead_to_the_enclosing_repository(site, monkeypatch):
    git(site.root, "init")
    wrapper = site.root / "bin" / "git"
    wrapper.parent.mkdir()
    real = shutil.which("git")
    wrapper.write_text(f'#!/bin/sh\n[ "$2" != --resolve-git-dir ] || kill $$\nexec "{real}" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}")
    assert site.push().status == "succeeded"
    assert git(site.bare, "ls-tree", "-r", "--name-only", "main") == "train.py"
    assert git(site.root, "remote") == ""


def test_started_from_a_git_hook_it_leaves_that_repository_alone(site, monkeypatch):
    other = site.root / "other"
    git(site.root, "init", other)
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(other / ".git"))
        hook.setenv("GIT_INDEX_FILE", str(other / ".git" / "index"))
        report = site.push()
    assert [git(other, listing) for listing in ("remote", "for-each-ref", "ls-files")] == [""] * 3
    assert report.outputs["commit"] == git(site.work, "rev-parse", "HEAD")
