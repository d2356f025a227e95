"""A library that starts its threads again after a fork does not crash a search."""

import subprocess
import sys

PROGRAM = """
import concurrent.futures, time
import grpc, simkit

server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
port = server.add_insecure_port("127.0.0.1:0")
server.start()
channel = grpc.insecure_channel(f"127.0.0.1:{port}")
grpc.channel_ready_future(channel).result(30)

async def busy(sim):
    sum(range(1_000_000))

print({simkit.explore(busy, runs=1, faults=[]).verdict for _ in range(15)})
server.stop(0).wait()
"""


def test_searches_pass_in_a_process_that_has_a_grpc_server():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout == "{'pass'}\n", done.stderr
