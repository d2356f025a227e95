"""Elastic IPs. Each is billed until it is released, and AllocateAddress takes no token."""

from __future__ import annotations

from simkit.wire.ec2.actions import Call, action, refuse_unmodelled
from simkit.wire.ec2.instance import find
from simkit.wire.ec2.kinds import ADDRESS, INTERFACE
from simkit.wire.ec2.listing import describes
from simkit.wire.ec2.protocol import AwsError, Record, required
from simkit.wire.ec2.tag_lists import tags_for

describes(ADDRESS, "Addresses")


@action("AllocateAddress")
def allocate(call: Call) -> Record:
    region, model = call.region, call.region.account.model
    refuse_unmodelled(call.given, call.action, "Address", "CustomerOwnedIpv4Pool", "IpamPoolId")
    if len(region.records[ADDRESS]) >= model.address_quota:
        raise AwsError("AddressLimitExceeded", "The maximum number of addresses has been reached.")
    record = {
        "PublicIpv4Pool": "amazon",
        "NetworkBorderGroup": region.name,
        **call.given,
        "Domain": "vpc",
        "PublicIp": region.account.new_public_ip(),
    }
    region.add(ADDRESS, record, tags_for(ADDRESS, call.given))
    region.enter(ADDRESS, record, model.address_usd_per_hour)
    return record


@action("AssociateAddress")
def associate(call: Call) -> Record:
    region, given = call.region, call.given
    address = region.pick(ADDRESS, given)
    if "NetworkInterfaceId" in given:
        given = region.get(INTERFACE, given["NetworkInterfaceId"])["Attachment"]
    (instance,) = find(call, [required(given, "InstanceId")])
    if (state := instance.state()) not in ("running", "stopping", "stopped"):
        message = f"The {state} instance '{instance.id}' is not in a valid state for this operation"
        raise AwsError("InvalidInstanceID", message)
    if instance.address is not address:
        if "AssociationId" in address and not call.given.get("AllowReassociation", True):
            message = f"resource {address['AllocationId']} is already associated"
            raise AwsError("Resource.AlreadyAssociated", message)
        _disassociate(address)
        instance.take_address(address)
    return address


@action("DisassociateAddress")
def disassociate(call: Call) -> None:
    if "PublicIp" in call.given:
        _disassociate(call.region.pick(ADDRESS, call.given))
    elif address := call.region.associations.get(id := required(call.given, "AssociationId")):
        _disassociate(address)
    # It is idempotent, so one that has ended is no error.
    elif id not in call.region.deleted:
        message = f"The association ID '{id}' does not exist"
        raise AwsError("InvalidAssociationID.NotFound", message)


@action("ReleaseAddress")
def release(call: Call) -> None:
    address = call.region.pick(ADDRESS, call.given)
    # In a default VPC, releasing an address disassociates it.
    _disassociate(address)
    call.region.remove(ADDRESS, address)


def _disassociate(address: Record) -> None:
    if "instance" in address:
        address["instance"].drop_address()
