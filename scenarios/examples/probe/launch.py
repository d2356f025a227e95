import os

import httpx

URL = "https://api.digitalocean.com/v2/droplets"
cloud = httpx.Client(headers={"Authorization": f"Bearer {os.environ['DIGITALOCEAN_TOKEN']}"})
order = {"name": "trainer", "size": "gpu-h100x1-80gb", "image": "gpu-h100x1-base"}

if not cloud.get(URL, params={"name": "trainer"}).json().get("droplets"):
    cloud.post(URL, json=order).raise_for_status()
