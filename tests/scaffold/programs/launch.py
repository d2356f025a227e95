"""Brings two droplets up or takes them down, once a service has agreed."""

import sys

import cloud
import requests

if __name__ == "__main__":
    if not requests.get("https://budget.example.com/ok", timeout=9).json()["approved"]:
        sys.exit("no budget")
    cloud.resize({"up": 2, "down": 0}[sys.argv[1]])
