"""DigitalOcean's droplets, over the machines fake, and what an account keeps around them."""

DUMMY_KEYS = dict.fromkeys(
    ("DIGITALOCEAN_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN", "DO_API_TOKEN", "AMD_DEV_CLOUD_TOKEN"),
    "simkit-dummy-token",
)
