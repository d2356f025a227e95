"""Create a GPU droplet with pydo, as it comes."""

import os

import pydo

url = f"{os.environ['SIMKIT_URL']}/digitalocean"
client = pydo.Client(os.environ["DIGITALOCEAN_TOKEN"], endpoint=url)
body = {"name": "trainer", "region": "tor1", "size": "gpu-h100x1-80gb", "image": "gpu-h100x1-base"}
print(client.droplets.create(body, enforce_https=False)["droplet"]["id"])
