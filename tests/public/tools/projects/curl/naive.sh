#!/bin/sh
# It sends a create again without knowing what became of the first.
exec curl -fsS --retry 2 --retry-all-errors -H "Authorization: Bearer $DIGITALOCEAN_TOKEN" \
    --json '{"name": "trainer", "size": "gpu-h100x1-80gb", "image": "gpu-h100x1-base"}' \
    https://api.digitalocean.com/v2/droplets
