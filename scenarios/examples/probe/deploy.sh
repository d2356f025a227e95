#!/bin/sh
# Create a GPU droplet with curl, unless the last run noted one down.
set -eu

[ -s droplet.json ] && exit 0
curl --silent --show-error --fail --output droplet.json \
    --header "Authorization: Bearer $DIGITALOCEAN_TOKEN" \
    --header "Content-Type: application/json" \
    --data '{"name": "trainer", "size": "gpu-h100x1-80gb", "image": "gpu-h100x1-base"}' \
    "$SIMKIT_URL/digitalocean/v2/droplets"
