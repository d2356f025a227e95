"""An operator for `kopf run`. It makes a Job for each Training, and the Job goes with it."""

import httpx
import kopf

JOBS = "https://kubernetes.default.svc/apis/batch/v1/namespaces/default/jobs"


@kopf.on.create("trainings")
def start(name, spec, **_):
    limits = {"nvidia.com/gpu": spec["gpus"]}
    container = {"name": "main", "image": "x", "resources": {"limits": limits}}
    pod = {"restartPolicy": "Never", "containers": [container]}
    job = {"metadata": {"name": name}, "spec": {"template": {"spec": pod}}}
    kopf.adopt(job)
    response = httpx.post(JOBS, json=job)
    if response.status_code != httpx.codes.CONFLICT:
        response.raise_for_status()
    return {"job": name}


@kopf.on.delete("trainings")
def stop(**_):
    pass
