"""The two controllers at endless work, and what must hold whenever one is found dead."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from simkit.adapters import AdapterSettings, RunPodAdapter, TaskAddAdapter
from simkit.core import FileStore, ResourceError, ResourceManager, Submitter, SubmitterSettings
from simkit.fakes.tasks.queue import FakeTasks
from simkit.ports import EndpointConfig, StateError
from tests.live.kills.killing import Journal

NAMES = ("api", "embed", "rank")
THRESHOLD = 3


class Broken(AssertionError):
    """Its message begins with the promise that was broken."""


def require(holds, promise, detail):
    if not holds:
        raise Broken(f"{promise}: {detail}")


@dataclass
class Victim:
    control: httpx.Client
    url: str
    folder: Path
    journal: Journal
    bounds: dict
    store_class: type = FileStore
    left_behind: Counter = field(default_factory=Counter)

    def store(self):
        return self.store_class(self.folder / "state.json")

    def truth(self, what):
        return self.control.get("/truth").raise_for_status().json()[what]

    async def stored(self, read):
        self.left_behind["a half-made write"] += (self.folder / "state.json.new").exists()
        try:
            return await read()
        except (ResourceError, StateError) as error:
            raise Broken(f"state lost: {error}") from None


class Manager(Victim):
    def adapter(self):
        return RunPodAdapter(AdapterSettings(f"{self.url}/runpod/v2", "key", options=self.bounds))

    async def work(self, random):
        manager = ResourceManager(self.adapter(), self.store())
        while True:
            name, image = random.choice(NAMES), random.choice([None, "image:1", "image:2"])
            self.journal.note(name, "begun", None)
            if image is None:
                assert (await manager.undeploy(name)).status != "failed"
                self.journal.note(name, "done", None)
            else:
                endpoint = await manager.get_or_deploy(config_of(name, image))
                self.journal.note(name, "done", [endpoint.id, image])

    async def judge(self):
        records = await self.stored(ResourceManager(self.adapter(), self.store()).tracked)
        ids, live = {record.name: record.id for record in records}, {}
        for endpoint in self.truth("endpoints"):
            name = endpoint["config"]["name"]
            require(name not in live, "duplicate", name)
            live[name] = [endpoint["id"], endpoint["config"]["image"]]
        for name, (live_id, _) in live.items():
            require(name in ids and ids[name] in (None, live_id), "orphan", live_id)
        entries = self.journal.entries()
        for name, (stage, told) in {name: rest for name, *rest in entries}.items():
            if stage == "done":
                found = (live.get(name), ids.get(name))
                require(found == (told, told and told[0]), "state lost", f"{name}: {found}")
        if entries and entries[-1][1] == "begun":
            self.left_behind["an unfinished call"] += 1
            for record in records:
                if record.name == entries[-1][0] and record.pending:
                    self.left_behind[f"a pending {record.pending}"] += 1
                    unknown = record.id is None and record.name in live
                    self.left_behind["an effect not yet recorded"] += unknown

    async def recover(self):
        async with self.adapter() as cloud:
            manager = ResourceManager(cloud, self.store())
            made = [await manager.get_or_deploy(config_of(name, "image:3")) for name in NAMES]
            live = sorted(endpoint["id"] for endpoint in self.truth("endpoints"))
            require(live == sorted(endpoint.id for endpoint in made), "duplicate", live)
            for name in NAMES:
                await manager.undeploy(name)
            require(not self.truth("endpoints"), "orphan", "after undeploying everything")
            assert await manager.tracked() == []


def config_of(name, image):
    return EndpointConfig(name, image, ("ADA_24",))


class Submitting(Victim):
    def adapter(self):
        return TaskAddAdapter(AdapterSettings(f"{self.url}/task-add", options=self.bounds))

    def submitter(self, tasks):
        settings = SubmitterSettings(
            enabled=True,
            token=FakeTasks.token,
            strategy_id="strategy",
            threshold=THRESHOLD,
            default_gpus=("MetaX_c-500",),
            candidate_files=(self.folder / "models.txt",),
        )
        return Submitter(tasks, settings, self.store())

    async def cycle(self, submitter, count):
        (self.folder / "models.txt").write_text("\n".join(models(count)))
        self.journal.note("begun", count)
        decisions = await submitter.run_cycle()
        self.journal.note("done", [it.model for it in decisions if it.action == "submitted"])
        if decisions[-1].action == "hold":
            assert decisions[-1].reason in ("cycle_cap", f"queue>={THRESHOLD}"), decisions[-1]
            await asyncio.sleep(0.02)

    async def work(self, random):
        submitter = self.submitter(self.adapter())
        while True:
            await self.cycle(submitter, len(await submitter.reservations()) + random.randint(1, 3))

    async def judge(self):
        reserved = await self.stored(self.submitter(self.adapter()).reservations)
        tasks, entries = self.truth("tasks"), self.journal.entries()
        added = Counter(task["model_id"] for task in tasks)
        require(len(added) == len(tasks), "duplicate", added.most_common(1))
        require(added.keys() <= reserved.keys(), "orphan", added.keys() - reserved.keys())
        told = {model for stage, sent in entries if stage == "done" for model in sent}
        settled = {model for model, stage in reserved.items() if stage != "pending"}
        require(told <= settled <= added.keys(), "state lost", (told, settled, added))
        self.left_behind["an unfinished call"] += bool(entries) and entries[-1][0] == "begun"
        self.left_behind["a pending add"] += len(settled) < len(reserved)
        self.left_behind["an effect not yet recorded"] += len(settled) < len(added)

    async def recover(self):
        counts = [count for stage, count in self.journal.entries() if stage == "begun"]
        wanted = models(max(counts, default=1))
        async with self.adapter() as tasks:
            submitter = self.submitter(tasks)
            for _ in range(len(wanted) + 1):
                self.control.post("/advance", json={"seconds": 60}).raise_for_status()
                await self.cycle(submitter, len(wanted))
        added = sorted(task["model_id"] for task in self.truth("tasks"))
        require(len(set(added)) == len(added), "duplicate", added)
        require(added == sorted(wanted), "state lost", f"never sent: {set(wanted) - set(added)}")


def models(count):
    return [f"acme/model-{number}" for number in range(count)]
