#!/bin/sh
# careful.sh up|down. After a create it waits until a listing must show the droplet.
set -eu
exec 9>lock
flock 9
url=https://api.digitalocean.com/v2/droplets
api() { curl -fsS -H "Authorization: Bearer $DIGITALOCEAN_TOKEN" "$@"; }
has() { echo "$found" | grep -q "$1"; }

[ "$1" = down ] && exec curl -fsS -H "Authorization: Bearer $DIGITALOCEAN_TOKEN" -X DELETE "$url?tag_name=trainer"
while :; do
    found=$(api "$url?tag_name=trainer")
    has '"status":"active"' && exit 0
    if has '"status":"archive"'; then
        api -X DELETE "$url?tag_name=trainer"
        exit 1
    fi
    has '"status"' && sleep 1 && continue
    # A listing lags by 5 s, and a stale one by 10 s.
    if [ -n "$(find . -name ordered -newermt '12 seconds ago')" ]; then
        sleep 1
        continue
    fi
    touch ordered
    api --json '{"name": "trainer", "size": "gpu-h100x1-80gb", "image": "i", "tags": ["trainer"]}' $url
    sleep 6
done
