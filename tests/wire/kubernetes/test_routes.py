def test_a_watch_that_its_client_leaves_ends_quietly(server, client, caplog):
    with client.stream("GET", f"{P}?watch=1"):
        pass
    for _ in range(3):
        client.get("/version")
        server.run(lambda world: (world.skip(5), gc.collect()))
    assert server.run(lambda world: world.kernel.clock.next_due_s()) == math.inf
    assert caplog.records == []
