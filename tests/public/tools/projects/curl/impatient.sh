#!/bin/sh
# It looks before each create, but gives a listing only 2 s to catch up.
api() { curl -fsS -H "Authorization: Bearer $DIGITALOCEAN_TOKEN" "$@"; }
url=https://api.digitalocean.com/v2/droplets
for _ in 1 2 3; do
    found=$(api "$url?type=gpus") || continue
    echo "$found" | grep -q '"name":"trainer"' && exit 0
    api --json '{"name": "trainer", "size": "gpu-h100x1-80gb", "image": "i"}' $url && exit 0
    sleep 2
done
exit 1
