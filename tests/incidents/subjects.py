"""The subjects of the two pools."""

from urllib.parse import urlsplit

from simkit.subjects import AutoscalerSubject
from simkit.wire import Response

QUEUE = "https://ci.example.com"


class Droplets(AutoscalerSubject):
    main = "tests.incidents.droplet_pool:main"
    max_machines, period_s, period_variable = 3, 120, "POLL_S"

    def set_demand(self, machines):
        self.sim.stub("GET", f"{QUEUE}/demand", {"machines": machines})


class WithDisks(Droplets):
    environment = {"DISKS": "1"}  # noqa: RUF012


class WithVault(Droplets):
    environment = {"VAULT": "1"}  # noqa: RUF012

    def start(self):
        def lease(request):
            return {"key": self.sim.credential(3600), "seconds": 3600}

        self.sim.stub("POST", "https://vault.example.com/keys", lease)


class WithAgents(Droplets):
    environment = {"AGENTS": "1"}  # noqa: RUF012
    job_s = 300

    def start(self):
        self.sim.stub("GET", f"{QUEUE}/agents", self.view)
        self.sim.stub("DELETE", f"{QUEUE}/agents/*", self.remove)
        self.sim.stub("GET", "http://*:9100/whoami", self.whoami)

    def view(self, request):
        if not self.jobs.is_synced:
            return {"synced": False, "joined": [], "busy": []}
        joined, busy = ([it.name for it in some] for some in (self.jobs.joined(), self.jobs.busy()))
        return {"synced": True, "joined": joined, "busy": busy}

    def remove(self, request):
        return None if self.jobs.remove(request.path.rpartition("/")[2]) else Response(409)

    def whoami(self, request):
        worker = self.jobs.at(urlsplit(request.url).hostname)
        return {"name": worker.name} if worker else Response(503)


class Pods(Droplets):
    main = "tests.incidents.pod_pool:main"
    scales = "pods"
