"""Generated calls of every action, whose replies botocore must parse."""

import collections
import random
import re
import xml.etree.ElementTree as ElementTree

import botocore.exceptions

from simkit.wire.ec2.api import ACTIONS
from tests.wire.ec2.rig import serving

CALLS = 2200
SUCCESSES = 1000
# These need resources in the right states, and other tests see to that.
SELDOM_VALID = {"AssociateAddress", "AttachVolume", "DetachVolume", "ModifyFleet"}
SELDOM_VALID |= {"DeleteSubnet", "DetachInternetGateway"}
USUAL = {
    "ImageId": ["ami-0abc"],
    "InstanceType": ["g5.xlarge", "t3.micro", "p5.48xlarge", "c7g.large"],
    "AvailabilityZone": ["us-east-1a"],
    "CidrBlock": ["10.0.0.0/16", "10.0.200.0/24", "10.0.201.0/28"],
    "DestinationCidrBlock": ["0.0.0.0/0"],
    "Key": ["Name", "team", "é <&>"],
    "Name": ["tag:Name", "tag-key"],
    "Version": ["$Latest", "1"],
    "DefaultVersion": ["1"],
    "DeviceName": ["/dev/sda1", "/dev/sdb"],
    "IpProtocol": ["tcp", "-1"],
    "MarketType": ["spot"],
    "MinCount": [1],
    "ResourceType": ["instance", "volume"],
    "ServiceCode": ["ec2"],
    "QuotaCode": ["L-417A185B"],
    "RoleName": ["a", "b", "c"],
    "InstanceProfileName": ["a", "b", "c"],
}
# Given beside what the description requires, since EC2 requires them too.
WANTED = re.compile(
    "ImageId|InstanceType|AvailabilityZone|Size|Key|Name|GroupName|IpProtocol|AllocationId|InstanceId"
    "|CidrBlock|DestinationCidrBlock|SubnetId"
    "|AssociationId|KeyName|LaunchTemplateId|DefaultVersion|Launch(Template)?Specification"
)


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.seen = collections.defaultdict(list)  # The ids and names in earlier replies.

    def value(self, shape, name):
        choose, name = self.random.choice, name.removesuffix("s")
        if shape.type_name == "structure":
            members = shape.members.items()
            wanted = {key for key, _ in members if WANTED.fullmatch(key)}
            wanted |= set(shape.required_members)
            share = 1 / (len(members) + 2)
            chosen = [it for it in members if it[0] in wanted or self.random.random() < share]
            return {key: self.value(member, key) for key, member in chosen}
        if shape.type_name == "list":
            return [self.value(shape.member, "InstanceId" if name == "Resource" else name)]
        if known := USUAL.get(name):
            return choose(known)
        if shape.type_name != "string":
            values = {
                "boolean": [True, False],
                "blob": [b"ssh-rsa AAAA"],
                "timestamp": ["2030-01-01"],
            }
            return choose(values.get(shape.type_name, [1, 2, 3]))
        if self.seen[name] and (name.endswith("Id") or choose([True, False])):
            return choose(self.seen[name][-6:])
        return choose(shape.enum or [f"text <&> é {self.random.randrange(1000)}"])

    def learn(self, value, name=""):
        if isinstance(value, dict):
            for key, inner in value.items():
                self.learn(inner, key)
        elif isinstance(value, list):
            for inner in value:
                self.learn(inner, name)
        elif name.endswith(("Id", "Name")) and value not in self.seen[name]:
            self.seen[name].append(value)


def leaves(value):
    if isinstance(value, dict | list):
        return sum(map(leaves, value.values() if isinstance(value, dict) else value))
    return value != ""


def test_botocore_reads_every_value_of_every_generated_reply():
    generator, succeeded, bodies = Generator(seed=1), collections.Counter(), []
    with serving() as aws:
        names = {it: it.replace("servicequotas", "service-quotas") for it, _ in ACTIONS}
        clients = {it: aws.client(name, parameter_validation=False) for it, name in names.items()}
        for client in clients.values():
            client.meta.events.register(
                "after-call", lambda http_response, **_: bodies.append(http_response.content)
            )
        for number in range(CALLS):
            service, action = generator.random.choice(sorted(ACTIONS))
            client = clients[service]
            shape = client.meta.service_model.operation_model(action).input_shape
            try:
                reply = getattr(client, botocore.xform_name(action))(**generator.value(shape, ""))
            except botocore.exceptions.ClientError as error:
                # A route that raises gives a 500, and botocore takes a status for a missing code.
                assert error.response["ResponseMetadata"]["HTTPStatusCode"] < 500, action
                assert error.response["Error"]["Code"].replace(".", "").isalpha(), action
                continue
            finally:
                aws.skip(20 * (number % 5 == 0))
            succeeded[action] += 1
            generator.learn(reply := {k: v for k, v in reply.items() if k != "ResponseMetadata"})
            if service != "servicequotas":
                # botocore passes over an element that it does not know, so count them too.
                elements = ElementTree.fromstring(bodies[-1]).iter()
                tags = [it.tag.partition("}")[2] for it in elements if it.text]
                sent = [tag for tag in tags if tag.lower() != "requestid"]
                assert len(sent) == leaves(reply) or sent == ["return"], action
    assert sum(succeeded.values()) >= SUCCESSES
    assert {action for _, action in ACTIONS} - set(succeeded) <= SELDOM_VALID
