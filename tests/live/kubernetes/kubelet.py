"""A stand-in for the scheduler and the kubelet. It runs no container."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

_LOOK_EVERY_S = 0.1


@contextlib.contextmanager
def tending(api_server, namespace):
    """Binds each new pod, reports it running, and removes it once it is terminating."""
    path, stop = f"/api/v1/namespaces/{namespace}/pods", threading.Event()

    def tend():
        with api_server.client() as client:
            while not stop.wait(_LOOK_EVERY_S):
                for pod in client.get(path).raise_for_status().json()["items"]:
                    reply = _advance(client, f"{path}/{pod['metadata']['name']}", pod)
                    # The pod may have changed or gone since the listing.
                    if reply is not None and reply.status_code not in (404, 409):
                        reply.raise_for_status()

    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(tend)
        try:
            yield
        finally:
            stop.set()
            work.result()


def _advance(client, path, pod):
    metadata = pod["metadata"]
    identity = {key: metadata[key] for key in ("uid", "resourceVersion")}
    if metadata.get("deletionGracePeriodSeconds"):
        options = {"gracePeriodSeconds": 0, "preconditions": identity}
        return client.request("DELETE", path, json=options)
    if "deletionTimestamp" in metadata:
        return None
    if "nodeName" not in pod["spec"]:
        binding = {"metadata": {"name": metadata["name"], **identity}, "target": {"name": "node-1"}}
        return client.post(f"{path}/binding", json=binding)
    if pod["status"]["phase"] == "Pending":
        return client.put(f"{path}/status", json=pod | {"status": {"phase": "Running"}})
    return None
