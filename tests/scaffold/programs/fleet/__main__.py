"""asyncio and aiohttp, with two sources read at once and a cool-down."""

import argparse
import asyncio
import time

import aiohttp
import cloud


async def fetch(session, url):
    async with session.get(url) as reply:
        return await reply.json()


async def run(most):
    high, high_at = 0, 0
    async with aiohttp.ClientSession() as session:
        while True:
            flags, stats = await asyncio.gather(
                fetch(session, "https://flags.example.com/scaler"),
                fetch(session, "http://localhost:9000/stats"),
            )
            if not flags["paused"]:
                wanted = min(stats["queue"]["waiting"], most)
                if wanted >= high or time.monotonic() - high_at > 1800:
                    high, high_at = wanted, time.monotonic()
                await asyncio.to_thread(cloud.resize, high)
            await asyncio.sleep(600)


parser = argparse.ArgumentParser()
parser.add_argument("--most", type=int, required=True)
asyncio.run(run(parser.parse_args().most))
