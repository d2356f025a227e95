import httpx

from simkit.certify.stub import CANARY, Stub
from tests.adapters.scripted_server import scripted


def test_a_read_for_a_service_on_loopback_goes_through_no_proxy(monkeypatch):
    with scripted((200, b"service", {})) as service, scripted((200, b"proxy", {})) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        with Stub(service.url, "real-token", 30) as stub:
            stub.passes_reads = True
            reply = httpx.get(stub.url, headers={"x-token": CANARY}, trust_env=False)
    assert (reply.text, proxy.seen) == ("service", [])
    assert service.seen[0].headers["x-token"] == "real-token"
