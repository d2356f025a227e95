"""dstack's Lambda compute, at Lambda's real URL."""

import time

from dstack._internal.core.backends.lambdalabs.compute import LambdaCompute
from dstack._internal.core.backends.lambdalabs.models import LambdaConfig, LambdaCreds
from dstack._internal.core.models.instances import InstanceConfiguration, SSHKey
from dstack._internal.core.models.resources import ResourcesSpec
from dstack._internal.core.models.runs import Requirements
from gpuhunt.providers.lambdalabs import LambdaLabsProvider

from simkit.wire import Lambda
from tests.outcomes import passes
from tests.public.dstack.prices import publish_prices

KEY = "ssh-ed25519 AAAA"


def test_an_instance_is_launched_listed_and_terminated():
    async def scenario(sim):
        sim.vendor(Lambda)
        # dstack's publisher makes the catalogue from Lambda's API with this class.
        publish_prices(sim, LambdaLabsProvider("dummy").get())
        compute = LambdaCompute(LambdaConfig(creds=LambdaCreds(api_key="dummy")))
        assert compute.api_client.validate_api_key()
        wanted = Requirements(resources=ResourcesSpec(gpu="H100:1"))
        offer = next(compute.get_offers(wanted, False, False))
        assert (offer.instance.name, offer.price) == ("gpu_1x_h100_pcie", 3.29)
        assert offer.availability.is_available()
        config = InstanceConfiguration(
            project_name="main", instance_name="a", user="me", ssh_keys=[SSHKey(public=KEY)]
        )
        made = compute.create_instance(offer, config, None)
        assert [it.usd_per_hour for it in sim.inventory()] == [offer.price]
        # Once it is active, `update_provisioning_data` would go on to run ssh.
        compute.update_provisioning_data(made, KEY, "private")
        assert made.hostname is None
        time.sleep(240)
        (listed,) = compute.api_client.list_instances()
        assert (listed["id"], listed["status"]) == (made.instance_id, "active")
        compute.terminate_instance(made.instance_id, made.region)
        time.sleep(30)  # Until then it is listed as terminating.
        assert not sim.inventory() and compute.api_client.list_instances() == []

    passes(scenario, runs=1)
