import asyncio
import contextlib
import socket
import time

import pytest
import redis
import redis.asyncio

from tests.outcomes import complaint, fails, passes

URL = "redis://cache:6379"


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("url", [URL, "rediss://user:secret@cache:6380/2", "unix:///run/redis"])
def test_commands_and_expiry(url, protocol):
    async def scenario(sim):
        server = sim.redis(url)
        client = redis.Redis.from_url(url, protocol=protocol, decode_responses=True)
        assert client.set("lease", "a\r\nb", ex=3600) and client.hset("h", mapping={"a": 1}) == 1
        assert (
            client.pipeline().incr("n").zadd("z", {"m": 1.5}).zscore("z", "m").execute()[2] == 1.5
        )
        assert client.hgetall("h") == {"a": "1"}
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            client.incr("h")
        time.sleep(3599)
        assert (client.get("lease"), client.ttl("lease")) == ("a\r\nb", 1)
        time.sleep(1)
        assert client.get("lease") is None
        assert server.execute("GET", "n", db=2 * url.endswith("/2")) == b"1"

    passes(scenario, runs=2)


def test_blocking_pops_are_served_in_order_and_time_out():
    async def worker(delay_s):
        await asyncio.sleep(delay_s)
        async with redis.asyncio.from_url(URL, socket_timeout=None) as client:
            return await client.blpop("jobs", 600)

    async def scenario(sim):
        server = sim.redis(URL)
        killed, *workers = (sim.spawn(worker, delay_s) for delay_s in (1, 2, 3, 4))
        await asyncio.sleep(100)
        killed.kill()
        await asyncio.sleep(1)
        server.execute("RPUSH", "jobs", "a", "b")
        results = await asyncio.gather(*workers)
        assert [it and it[1] for it in results] == [b"a", b"b", None] and 604 < sim.now < 605

    passes(scenario, runs=4)


def test_subscribers_hear_of_messages_and_of_expiry_on_time():
    async def scenario(sim):
        sim.redis(URL)
        client = redis.Redis.from_url(URL)
        client.config_set("notify-keyspace-events", "Ex")
        listener = client.pubsub()
        listener.subscribe("news", "__keyevent@0__:expired")
        assert [listener.get_message(timeout=1)["type"] for _ in range(2)] == ["subscribe"] * 2
        assert client.publish("news", "hello") == 1 and client.set("lease", 1, ex=50)
        heard = [listener.get_message(timeout=100)["data"] for _ in range(2)]
        assert heard == [b"hello", b"lease"] and 50 < sim.now < 51

    passes(scenario, runs=3)


@pytest.mark.parametrize("persistent", [True, False])
def test_a_restart(persistent):
    async def scenario(sim):
        server = sim.redis(URL, persistent=persistent)
        client = redis.Redis.from_url(URL, retry=None)
        client.set("key", 1)
        script = client.script_load("return 1")
        server.restart()
        with pytest.raises(redis.ConnectionError):
            client.get("key")
        time.sleep(3)
        assert (client.exists("key"), client.script_exists(script)) == (persistent, [False])

    passes(scenario, runs=2)


def test_what_is_no_command_closes_the_connection():
    async def scenario(sim):
        sim.redis(URL)
        with socket.create_connection(("cache", 6379)) as raw:
            raw.sendall(b"PI")
            raw.sendall(b"NG\r\n")
            assert raw.recv(99) == b"+PONG\r\n"
            raw.sendall(b"*1\r\n$99999999999999\r\n")
            assert raw.makefile("rb").read() == b"-ERR Protocol error: invalid length\r\n"

    passes(scenario, runs=1)


@pytest.mark.parametrize(
    ("urls", "words"), [(["cache:6379"], "takes a URL such as"), ([URL, f"{URL}/1"], "before")]
)
def test_mistakes(urls, words):
    async def scenario(sim):
        for url in urls:
            sim.redis(url)

    assert words in complaint(scenario)


def holder(inside):
    """Takes turns with its rival at ten seconds of work."""
    client = redis.Redis.from_url(URL, socket_timeout=2)
    for _ in range(2):
        lock = client.lock("leader", timeout=600, sleep=5)
        with contextlib.suppress(redis.RedisError), lock:
            inside.append(time.monotonic() + 10)
            assert sum(until > time.monotonic() for until in inside) == 1
            time.sleep(10)
        time.sleep(6)


def takes_turns(bug):
    async def scenario(sim):
        sim.redis(URL, persistent=bug != "no persistence")
        inside = []
        for _ in range(2):
            sim.spawn(holder, inside, restart=True)
            await asyncio.sleep(1)

    return scenario


def test_a_lock_with_lua_survives_every_fault():
    fired = passes(takes_turns(None), runs=70, faults="all").faults_fired
    assert {"lost-reply", "late-reply", "refused", "outage", "redis-restart", "kill"} <= set(fired)


def test_a_restart_finds_a_lock_that_is_kept_only_in_memory():
    passes(takes_turns("no persistence"), runs=3)
    assert "redis-restart" in fails(takes_turns("no persistence"), faults=["redis-restart"]).id


@pytest.mark.parametrize("is_async", [False, True])
def test_a_lost_reply_finds_a_job_that_a_retry_queues_twice(is_async):
    def scenario_with(command):
        async def submit():
            client = (redis.asyncio if is_async else redis).from_url(URL, socket_timeout=5)
            while True:
                with contextlib.suppress(redis.RedisError):
                    result = getattr(client, command)("jobs", "train")
                    return await result if is_async else result

        async def scenario(sim):
            server = sim.redis(URL)
            await sim.spawn(submit)
            assert server.execute("LLEN" if command == "rpush" else "SCARD", "jobs") == 1

        return scenario

    assert "lost-reply@redis.rpush" in fails(scenario_with("rpush"), faults=["lost-reply@redis"]).id
    passes(scenario_with("sadd"), faults=["lost-reply@redis"])


def test_a_seed_gives_one_digest():
    digests = {passes(takes_turns(None), runs=8, faults="all", seed=3).digest for _ in range(2)}
    assert len(digests) == 1
