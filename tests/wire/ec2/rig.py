"""boto3 against a loopback server whose clock all but stands still."""

import contextlib

import boto3
import botocore.config
import botocore.exceptions
import botocore.session
import pytest

from simkit.adapters.aws import NO_AWS_FILES
from simkit.fakes.model import load
from simkit.wire.server import Server

GPU = {"ImageId": "ami-0abc", "InstanceType": "g5.xlarge", "MinCount": 1, "MaxCount": 1}
SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}
_SESSION = boto3.Session("dummy", "dummy", botocore_session=botocore.session.Session(NO_AWS_FILES))
_NO_LATENCY = {"typical_s": 0, "fastest_s": 0, "slowest_s": 0}


class Aws:
    def __init__(self, server):
        self.server, self.inject = server, server.inject
        self.ec2 = self.client("ec2")

    def client(self, service, region="us-east-1", **settings):
        config = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}, **settings)
        return _SESSION.client(
            service, region, endpoint_url=f"{self.server.url}/ec2", config=config
        )

    def skip(self, seconds):
        self.server.run(lambda world: world.skip(seconds))

    def launch(self, **changes):
        return [it["InstanceId"] for it in self.ec2.run_instances(**GPU | changes)["Instances"]]

    def instances(self, **asked):
        reservations = self.ec2.describe_instances(**asked)["Reservations"]
        return [instance for it in reservations for instance in it["Instances"]]

    def states(self):
        return [instance["State"]["Name"] for instance in self.instances()]

    def inventory(self):
        return self.server.run(lambda world: world.services.inventory.resources())

    def kinds(self):
        return sorted(resource.kind for resource in self.inventory())

    def machines_usd(self):
        return self.server.run(lambda world: world.services.inventory.ports["machines"].bill_usd())


@contextlib.contextmanager
def serving(**sections):
    with Server(load({"latency": _NO_LATENCY} | sections).model, time_scale=0.001) as server:
        yield Aws(server)


@contextlib.contextmanager
def refused(code, status=400):
    with pytest.raises(botocore.exceptions.ClientError) as caught:
        yield
    reply = caught.value.response
    assert (reply["Error"]["Code"], reply["ResponseMetadata"]["HTTPStatusCode"]) == (code, status)


def tagged(kind="instance", **tags):
    listed = [{"Key": key, "Value": value} for key, value in tags.items()]
    return {"TagSpecifications": [{"ResourceType": kind, "Tags": listed}]}


def where(**filters):
    return {"Filters": [{"Name": name, "Values": values} for name, values in filters.items()]}
