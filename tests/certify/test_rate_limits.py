"""A run against a cloud that limits requests, with an adapter that needs two for one read."""

from dataclasses import replace

import pytest
from msgspec import structs

from simkit.certify.targets import served
from simkit.ports import MachinePort
from simkit.wire import Response
from tests.certify.rig import TinyCloud, certify

REQUEST_GAP_S, CREATE_GAP_S = 5, 20


class Strict(TinyCloud.simulated_by):
    request_s = create_s = -CREATE_GAP_S
    refusals = 0

    async def handle(self, request):
        is_create = (request.method, request.path) == ("POST", "/boxes")
        due_s = max(self.request_s + REQUEST_GAP_S, is_create * (self.create_s + CREATE_GAP_S))
        if self.now < due_s:
            self.refusals += 1
            return Response.json({}, 429, {"retry-after": "0"})
        self.request_s, self.create_s = self.now, self.now if is_create else self.create_s
        return await super().handle(request)


class Chatty(TinyCloud):
    async def get(self, machine_id):
        await self.list()
        return await super().get(machine_id)


@pytest.mark.parametrize(
    "rates", [{}, {"requests_per_s": 1 / REQUEST_GAP_S, "creates_per_s": 1 / CREATE_GAP_S}]
)
def test_it_passes_and_leaves_nothing_and_with_the_rates_is_never_refused(rates, tmp_path):
    with served(Strict, Chatty) as target:
        place = structs.replace(target.config.target, **rates)
        target = replace(target, config=structs.replace(target.config, target=place))
        certificate = certify(Chatty, tmp_path, "machines.destroy", target=target)
        refusals = target.server.run(lambda world: world.gateway.vendor("tiny-cloud").refusals)
        assert target.stage.on(MachinePort, lambda cloud: cloud.live()) == ()
    results = [(it.status, it.note) for it in certificate.clauses if ".destroy." in it.name]
    assert (results, certificate.left) == ([("passed", "")] * 3, ())
    assert bool(refusals) is not bool(rates)
