"""What the programs beside it share: requests on DigitalOcean."""

import os

import requests

API = "https://api.digitalocean.com/v2/droplets"
SPEC = {"name": "w", "size": "gpu-h100x1-80gb", "image": "ubuntu", "tags": ["w"]}


def resize(wanted):
    options = {"headers": {"Authorization": f"Bearer {os.environ['CLOUD_TOKEN']}"}, "timeout": 20}
    droplets = requests.get(f"{API}?tag_name=w", **options).json()["droplets"]
    for droplet in droplets[wanted:]:
        requests.delete(f"{API}/{droplet['id']}", **options).raise_for_status()
    for _ in range(wanted - len(droplets)):
        requests.post(API, json=SPEC, **options).raise_for_status()
    return len(droplets) != wanted
