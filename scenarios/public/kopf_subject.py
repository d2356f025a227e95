"""An operator on the published kopf 1.45.2, under `launch-teardown`.

    simkit check --subject scenarios/public/kopf_subject.py:Operator

kopf starts by its own command, with its default settings. `up` and `down` do what
`kubectl create`, `wait` and `delete` do, and a Deployment would restart the operator as here.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path

import httpx

from simkit.subjects import LauncherSubject

APIS, HERE = "https://kubernetes.default.svc/apis", Path(__file__).parent
URL = f"{APIS}/example.com/v1/namespaces/default/trainings"
LLM = {"apiVersion": "example.com/v1", "kind": "Training", "metadata": {"name": "llm"}}


class Operator(LauncherSubject):
    machines = 2

    def set_up(self) -> None:
        definition = json.loads((HERE / "training_definition.json").read_text())
        httpx.post(f"{APIS}/apiextensions.k8s.io/v1/customresourcedefinitions", json=definition)
        command = ["kopf", "run", "--all-namespaces", str(HERE / "training_operator.py")]
        self.sim.spawn(command, name="operator", daemon=True, restart=True)

    def wait(self, is_done: Callable[[httpx.Response], object]) -> None:
        deadline_s = time.monotonic() + 300
        while not is_done(httpx.get(f"{URL}/llm")):
            assert time.monotonic() < deadline_s, "the operator has not acted in five minutes"
            time.sleep(10)

    def up(self) -> None:
        httpx.post(URL, json=LLM | {"spec": {"workers": self.machines}})
        self.wait(lambda reply: "start" in reply.raise_for_status().json().get("status", {}))

    def down(self) -> None:
        httpx.delete(f"{URL}/llm")
        self.wait(lambda reply: reply.status_code == httpx.codes.NOT_FOUND)
