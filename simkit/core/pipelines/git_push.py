"""Commit a folder and push it to a hosted repository, creating whatever is missing."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from simkit.core.pipelines.run import PipelineRun
from simkit.core.pipelines.steps import PipelineError, PipelineStep, check_lists

_REPO = re.compile(r"\w[\w.-]*/[\w.-]+", re.ASCII)
_URL = re.compile(r"(?:\w+://(?:[^/]*@)?([^/:]*)(?::\d+)?(?=/)|(?:[^/@]*@)?([^/:]{2,}):)(.*)")
_NO_SUCH_REMOTE = 2
_FAILURES = (*range(-64, 0), *range(1, 256))
# Git sets these for its hooks. They would send every step to the hook's repository.
_OTHER_REPOSITORY = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
)


def same_repository(one: str, other: str) -> bool:
    """Scheme, credentials and a final ".git" aside, and letter case too on a host."""

    def place(url: str) -> tuple[str, str]:
        match = _URL.fullmatch(url)
        host, path = (match[1] or match[2] or "", match[3]) if match else ("", url)
        if not host:
            return "", path.rstrip("/")
        return host.lower(), path.strip("/").lower().removesuffix(".git")

    return place(one) == place(other)


@dataclass(frozen=True)
class GitPushPipeline:
    """Records `commit`. Everything that git does not ignore is committed."""

    folder: str | os.PathLike[str]
    repo: str  # As "owner/name".
    _: KW_ONLY
    token: str | None = field(default=None, repr=False)
    branch: str = "main"
    message: str = "Update"
    author: tuple[str, str] | None = None  # Name and e-mail address. None leaves it to git.
    public: bool = False
    # Repoint an origin that leads elsewhere, and overwrite commits that this clone has seen.
    force: bool = False
    url: str | None = field(default=None, repr=False)  # None means the repository on GitHub.
    hosting_cli: tuple[str, ...] = ("gh",)
    step_timeout_s: float = 600.0

    def __post_init__(self) -> None:
        if not _REPO.fullmatch(self.repo):
            raise ValueError(f"repo must look like 'owner/name', not {self.repo!r}")
        if not self.message.strip():
            raise ValueError("a commit needs a message")
        check_lists(self, "hosting_cli")

    async def __call__(self, run: PipelineRun) -> None:
        url = self.url or f"https://github.com/{self.repo}.git"
        await run.steps(self._local_steps())
        await run.steps(self._origin_steps(run, url))
        await run.steps(self._hosting_steps())
        await run.steps(self._push_steps())
        run.record("commit", run.outputs["head"].splitlines()[-1])

    def _local_steps(self) -> list[PipelineStep]:
        # Asks about this folder alone: inside another repository, that one must not be pushed.
        is_repository = ["rev-parse", "--resolve-git-dir", ".git"]
        init = ["init", f"--initial-branch={self.branch}"]
        origin = ["remote", "get-url", "--push", "--all", "origin"]
        return [
            self._git("check-branch", ["check-ref-format", f"refs/heads/{self.branch}"]),
            self._git("probe-git", is_repository, allow_failure=True),
            # Any answer but "it is one" leads to an init, which does a repository no harm.
            self._git("init", init, only_if="probe-git", only_if_codes=_FAILURES),
            self._git("probe-origin", origin, allow_failure=True, capture=True),
        ]

    def _origin_steps(self, run: PipelineRun, url: str) -> list[PipelineStep]:
        add = self._git("add-origin", ["remote", "add", "--", "origin", url])
        if (exit_code := run.exit_codes["probe-origin"]) == _NO_SUCH_REMOTE:
            return [add]
        if exit_code:
            raise PipelineError("git cannot say where origin leads", exit_code)
        urls = run.outputs["probe-origin"].splitlines()
        if not (others := [other for other in urls if not same_repository(other, url)]):
            return []
        if not self.force:
            raise PipelineError(f"origin is {others[0]}, not {url}; force=True repoints it")
        run.warn(f"origin was {others[0]}, and is now {url}")
        return [self._git("remove-origin", ["remote", "remove", "origin"]), add]

    def _hosting_steps(self) -> list[PipelineStep]:
        repo, visibility = [*self.hosting_cli, "repo"], "--public" if self.public else "--private"
        create = [*repo, "create", self.repo, visibility]
        return [
            self._step("probe-repo", [*repo, "view", self.repo, "--json=name"], allow_failure=True),
            self._step("create-repo", create, only_if="probe-repo", only_if_codes=(1,)),
        ]

    def _push_steps(self) -> list[PipelineStep]:
        helper = f"credential.helper=!{shlex.join([*self.hosting_cli, 'auth', 'git-credential'])}"
        # The empty helper sets aside the user's own, which might store the token.
        push = [*(["-c", "credential.helper=", "-c", helper] if self.token else []), "push"]
        target = ["origin", f"HEAD:refs/heads/{self.branch}"]
        commit = ["commit", f"--message={self.message}"]
        steps = [
            self._git("add", ["add", "--all"]),
            self._git("probe-staged", ["diff", "--cached", "--quiet"], allow_failure=True),
            # Any answer but "nothing is staged" leads to a commit, which fails if git is unwell.
            self._git("commit", commit, only_if="probe-staged", only_if_codes=_FAILURES),
            self._git("push", [*push, *target], allow_failure=self.force),
        ]
        if self.force:
            forced = [*push, "--force-with-lease", *target]
            steps.append(self._git("force-push", forced, only_if="push", only_if_codes=_FAILURES))
        return [*steps, self._git("head", ["rev-parse", "HEAD"], capture=True)]

    def _git(self, label: str, arguments: Sequence[str], **options: Any) -> PipelineStep:
        return self._step(label, ["git", *arguments], **options)

    def _step(self, label: str, argv: Sequence[str], **options: Any) -> PipelineStep:
        env = {name: value for name, value in os.environ.items() if name not in _OTHER_REPOSITORY}
        env |= {"GIT_TERMINAL_PROMPT": "0", "GH_PROMPT_DISABLED": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            if self.author is not None:
                env[f"GIT_{role}_NAME"], env[f"GIT_{role}_EMAIL"] = self.author
        return PipelineStep(
            label,
            tuple(argv),
            cwd=os.fspath(self.folder),
            env=env,
            inherit_env=False,
            secrets=dict.fromkeys(("GH_TOKEN", "GITHUB_TOKEN"), self.token) if self.token else {},
            timeout_s=self.step_timeout_s,
            **options,
        )
