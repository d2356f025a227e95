"""Mirror a working tree to a machine that already exists."""

import fnmatch
import os
import shlex
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from simkit.core.pipelines.remote import MachineWorkload, SshAccess, check_host
from simkit.core.pipelines.run import PipelineRun
from simkit.core.pipelines.steps import PipelineError, PipelineStep, check_lists

_LEFT_OUT = (".git", ".venv", "__pycache__", ".*_cache", "node_modules", "/build", "/dist", "/out")


@dataclass(frozen=True)
class SyncPipeline:
    """Files in the workload's folder that `source` lacks are deleted, unless `exclude` has them."""

    source: str | os.PathLike[str]
    host: str
    workload: MachineWorkload
    _: KW_ONLY
    benchmark: bool = True  # If the workload has one.
    plan_to: str | os.PathLike[str] | None = None  # Fetched only after a benchmark.
    exclude: tuple[str, ...] = _LEFT_OUT
    ssh: SshAccess = field(default_factory=SshAccess)
    step_timeout_s: float = 3600.0

    def __post_init__(self) -> None:
        check_host(self.host)
        check_lists(self, "exclude")

    async def __call__(self, run: PipelineRun) -> None:
        source = Path(self.source)
        if not source.is_dir() or all(map(self._is_left_out, source.iterdir())):
            raise PipelineError(f"{source} is not a folder with files in it; nothing was mirrored")
        if self.plan_to is not None:
            Path(self.plan_to).parent.mkdir(parents=True, exist_ok=True)
        await run.steps(self.steps())

    def _is_left_out(self, entry: Path) -> bool:
        return any(fnmatch.fnmatchcase(entry.name, pattern.strip("/")) for pattern in self.exclude)

    def steps(self) -> list[PipelineStep]:
        ssh, host, workload = self.ssh, self.host, self.workload
        commands = {
            "prepare": ssh.run(host, workload.preparation()),
            "rsync": (
                *("rsync", "-az", "--delete", "-e", _for_rsync(["ssh", *ssh.flags()])),
                *(f"--exclude={pattern}" for pattern in self.exclude),
                *("--", f"{Path(self.source).absolute()}/", ssh.path(host, f"{workload.folder}/")),
            ),
        }
        if workload.setup:
            commands["setup"] = ssh.run(host, workload.in_container(workload.setup), terminal=True)
        if self.benchmark and workload.benchmark:
            script = workload.in_container(workload.benchmark)
            commands["benchmark"] = ssh.run(host, script, terminal=True)
            if self.plan_to is not None:
                commands["fetch-plan"] = ssh.fetch(host, workload.plan_path, self.plan_to)
        return [
            PipelineStep(label, argv, timeout_s=self.step_timeout_s)
            for label, argv in commands.items()
        ]


def _for_rsync(argv: list[str]) -> str:
    """rsync splits its remote shell by rules of its own: a quote is escaped by doubling it."""
    doubled = (word.replace("'", "''") for word in argv)
    return " ".join(word if shlex.quote(word) == word else f"'{word}'" for word in doubled)
