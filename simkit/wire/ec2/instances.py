"""The actions on instances: launch, describe, stop, start, terminate and change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from simkit.wire.ec2 import network, spot, volumes
from simkit.wire.ec2.account import ACCOUNT_ID
from simkit.wire.ec2.actions import Call, action, refuse_unmodelled
from simkit.wire.ec2.catalog import quota_of
from simkit.wire.ec2.instance import Instance, find, room, state_record
from simkit.wire.ec2.kinds import GROUP, INSTANCE, SPOT_REQUEST, VOLUME
from simkit.wire.ec2.launch import Order
from simkit.wire.ec2.listing import listing, matching, page
from simkit.wire.ec2.protocol import AwsError, Record, invalid
from simkit.wire.ec2.templates import over_template

_MOST_IDS = 1000
# What an attribute is until it is set.
_ATTRIBUTES = {
    "DisableApiTermination": False,
    "DisableApiStop": False,
    "InstanceInitiatedShutdownBehavior": "stop",
    "SourceDestCheck": True,
    "EbsOptimized": False,
    "EnaSupport": True,
    "UserData": None,
    "InstanceType": None,
    "RootDeviceName": None,
}


@action("RunInstances", as_call="create")
def run_instances(call: Call) -> Callable[[], Record]:
    region, least, most = call.region, call.given["MinCount"], call.given["MaxCount"]
    if not 1 <= least <= most:
        raise invalid("MinCount must be 1 or more, and no more than MaxCount")
    order = Order(region, over_template(region, call.given.get("LaunchTemplate"), call.given))
    stops = order.spot_options.get("InstanceInterruptionBehavior", "terminate") != "terminate"
    if stops != (order.spot_options.get("SpotInstanceType") == "persistent"):
        message = "A persistent request must stop or hibernate, and a one-time one must terminate"
        raise AwsError("InvalidParameterCombination", message)
    fitting, _ = room(region, order.type_name, order.hardware, order.is_spot)
    region.throttle("instances", max(0, min(most, fitting)))
    made = call.instances = spot.launch(order, least, most, call.has_capacity)
    return lambda: reservations([instance.shown() for instance in made])[0]


def reservations(shown: list[Record]) -> list[Record]:
    grouped: dict[str, list[Record]] = {}
    for record in shown:
        grouped.setdefault(record["ReservationId"], []).append(record)
    return [
        {"ReservationId": id, "OwnerId": ACCOUNT_ID, "Groups": [], "Instances": members}
        for id, members in grouped.items()
    ]


def _readable(call: Call) -> tuple[list[Instance], float]:
    """The instances that a read is about, and how far behind its view is."""
    lag_s, records = call.region.account.lag_s(is_write=False), call.region.records[INSTANCE]
    if ids := call.given.get("InstanceIds"):
        if "MaxResults" in call.given:
            message = "The parameter instancesSet cannot be used with the parameter maxResults"
            raise AwsError("InvalidParameterCombination", message)
        return find(call, ids, lag_s), lag_s
    for id in [id for id, record in records.items() if record["instance"].is_forgotten()]:
        del records[id]
    return [it["instance"] for it in records.values() if it["instance"].is_visible(lag_s)], lag_s


@action("DescribeInstances", as_call="list")
def describe_instances(call: Call) -> Callable[[], Record]:
    instances, lag_s = _readable(call)
    found = matching(call, "Instance", (instance.shown(lag_s) for instance in instances))
    shown, token = page(call, found, lambda record: record["InstanceId"])
    by_instance = {record["instance"]: record for record in shown}
    # A fault may yet reorder these, or take some out.
    call.instances = list(by_instance)
    return lambda: {
        "Reservations": reservations([by_instance[it] for it in call.instances]),
        "NextToken": token,
    }


@action("DescribeInstanceStatus", as_call="get")
def describe_status(call: Call) -> Record:
    instances, lag_s = _readable(call)
    everything = call.given.get("IncludeAllInstances")
    shown = [_status(it, lag_s) for it in instances if everything or it.state(lag_s) == "running"]
    return listing(call, "InstanceStatuses", shown, "InstanceId")


def _status(instance: Instance, lag_s: float) -> Record:
    rental, at_s = instance.rental, instance.region.account.vendor.now - lag_s
    state, status, detail = instance.state(lag_s), "ok", "passed"
    if state != "running":
        status, detail = "not-applicable", ""
    elif at_s < rental.booted_s + rental.model.ssh_delay_s:
        status = detail = "initializing"
    elif rental.trouble == "no-ssh":
        status, detail = "impaired", "failed"
    details = [{"Name": "reachability", "Status": detail}] if detail else []
    checks = {"Status": status, "Details": details}
    return {
        "InstanceId": instance.id,
        "AvailabilityZone": instance.record["Placement"]["AvailabilityZone"],
        "InstanceState": state_record(state),
        "InstanceStatus": checks,
        "SystemStatus": checks,
    }


def _targets(call: Call, *allowed_states: str) -> list[Instance]:
    """One bad id or state means that none is changed."""
    if len(call.given["InstanceIds"]) > _MOST_IDS:
        raise invalid(f"A request may name {_MOST_IDS} instances at most")
    instances = find(call, call.given["InstanceIds"])
    for instance in instances if allowed_states else ():
        _check_state(instance, *allowed_states)
    return instances


def _check_state(instance: Instance, *allowed: str) -> None:
    if (state := instance.state()) not in allowed:
        message = f"The instance '{instance.id}' is {state}, and must be {' or '.join(allowed)}."
        raise AwsError("IncorrectInstanceState", message)


def _changed(
    instances: list[Instance], change: Callable[[Instance], object], *from_states: str
) -> list[Record]:
    changes = []
    for instance in instances:
        if (before := instance.state()) in from_states:
            change(instance)
        states = {"PreviousState": before, "CurrentState": instance.state()}
        changes.append(
            {"InstanceId": instance.id} | {k: state_record(v) for k, v in states.items()}
        )
    return changes


def _protected(instance: Instance, attribute: str) -> AwsError:
    message = f"The instance '{instance.id}' is protected. Modify its '{attribute}' attribute."
    return AwsError("OperationNotPermitted", message)


@action("TerminateInstances", as_call="destroy")
def terminate_instances(call: Call) -> Record:
    instances = _targets(call)
    protected = [it for it in instances if it.record.get("DisableApiTermination")]
    # A protected instance saves the others of its zone only.
    zones = {it.record["Placement"]["AvailabilityZone"] for it in protected}
    others = [it for it in instances if it.record["Placement"]["AvailabilityZone"] not in zones]
    changes = _changed(others, Instance.terminate, "pending", "running", "stopping", "stopped")
    if protected:
        raise _protected(protected[0], "disableApiTermination")
    return {"TerminatingInstances": changes}


@action("StopInstances", as_call="power_off")
def stop_instances(call: Call) -> Record:
    instances = _targets(call, "running", "stopping", "stopped")
    for instance in instances:
        if instance.record.get("DisableApiStop"):
            raise _protected(instance, "disableApiStop")
        request_id = instance.record.get("SpotInstanceRequestId")
        if request_id and call.region.get(SPOT_REQUEST, request_id)["Type"] != "persistent":
            message = f"You can't stop '{instance.id}', which has a one-time Spot Instance request."
            raise AwsError("UnsupportedOperation", message)
    return {"StoppingInstances": _changed(instances, Instance.stop, "running")}


@action("StartInstances", as_call="power_on")
def start_instances(call: Call) -> Record:
    instances = _targets(call, "pending", "running", "stopped")
    # All fit or none starts, so each is checked with those before it counted in.
    vcpus: Counter[tuple[str, bool]] = Counter()
    counts: Counter[str] = Counter()
    for it in (it for it in instances if it.state() == "stopped"):
        name, quota = it.record["InstanceType"], (quota_of(it.record["InstanceType"]), it.is_spot)
        it.check_can_start(vcpus[quota], counts[name])
        vcpus[quota] += it.hardware.vcpus
        counts[name] += 1
    return {"StartingInstances": _changed(instances, Instance.start, "stopped")}


@action("RebootInstances")
def reboot_instances(call: Call) -> None:
    """A reboot shows in no reply, and does not change the bill."""
    _targets(call, "pending", "running", "stopping", "stopped")


@action("DescribeInstanceAttribute")
def describe_attribute(call: Call) -> Record:
    (instance,) = find(call, [call.given["InstanceId"]])
    record, asked = instance.record, call.given["Attribute"]
    reply = {"InstanceId": instance.id}
    if asked == "blockDeviceMapping":
        return reply | {"BlockDeviceMappings": record["BlockDeviceMappings"]}
    if asked == "groupSet":
        return reply | {"Groups": record["SecurityGroups"]}
    if (name := asked[0].upper() + asked[1:]) not in _ATTRIBUTES:
        return reply
    return reply | {name: {"Value": record.get(name, _ATTRIBUTES[name])}}


@action("ModifyInstanceAttribute")
def modify_attribute(call: Call) -> None:
    given = call.given
    (instance,) = find(call, [given["InstanceId"]])
    _check_state(instance, "pending", "running", "stopping", "stopped")
    values = {name: given[name].get("Value") for name in _ATTRIBUTES if name in given}
    if asked := given.get("Attribute"):
        name, text = asked[0].upper() + asked[1:], given.get("Value")
        is_flag = isinstance(_ATTRIBUTES.get(name), bool)
        if name in _ATTRIBUTES and text is not None:
            values[name] = text.lower() == "true" if is_flag else text
    refuse_unmodelled(values, call.action, "InstanceType")
    attachments = {it["DeviceName"]: it["Ebs"] for it in instance.record["BlockDeviceMappings"]}
    mappings = given.get("BlockDeviceMappings", [])
    if absent := [it for it in mappings if it.get("DeviceName") not in attachments]:
        message = f"No device is currently mapped at {absent[0].get('DeviceName')}"
        raise AwsError("InvalidInstanceAttributeValue", message)
    if given.get("Groups"):
        instance.join([network.by_id(call.region, GROUP, id) for id in given["Groups"]])
    for it in mappings:
        deletes = it.get("Ebs", {}).get("DeleteOnTermination", True)
        attachments[it["DeviceName"]]["DeleteOnTermination"] = deletes
    instance.record |= {name: value for name, value in values.items() if value is not None}


@action("AttachVolume")
def attach_volume(call: Call) -> Record:
    volume, device = call.region.get(VOLUME, call.given["VolumeId"]), call.given["Device"]
    (instance,) = find(call, [call.given["InstanceId"]])
    if volume["Attachments"]:
        raise AwsError("VolumeInUse", f"{volume['VolumeId']} is already attached to an instance")
    if volume["State"] != "available":
        raise AwsError("IncorrectState", f"{volume['VolumeId']} is not 'available'.")
    if instance.state() not in ("running", "stopped"):
        raise AwsError("IncorrectState", f"Instance '{instance.id}' is not 'running'.")
    if volume["AvailabilityZone"] != instance.record["Placement"]["AvailabilityZone"]:
        message = f"The volume is not in the same availability zone as instance '{instance.id}'"
        raise AwsError("InvalidVolume.ZoneMismatch", message)
    if any(it["DeviceName"] == device for it in instance.record["BlockDeviceMappings"]):
        raise invalid(
            f"Invalid value '{device}' for unixDevice. Attachment point is already in use"
        )
    attachment = volumes.attach(call.region, volume, instance.record, device, deletes=False)
    return attachment | {"State": "attaching"}


@action("DetachVolume")
def detach_volume(call: Call) -> Record:
    volume = call.region.get(VOLUME, call.given["VolumeId"])
    if not volume["Attachments"]:
        message = f"Volume '{volume['VolumeId']}' is in the '{volume['State']}' state."
        raise AwsError("IncorrectState", message)
    attachment: Record = volume["Attachments"][0]
    if call.given.get("InstanceId", attachment["InstanceId"]) != attachment["InstanceId"]:
        raise AwsError("InvalidAttachment.NotFound", "The volume is attached to another instance")
    holder = volume["instance"]
    if attachment["Device"] == holder["RootDeviceName"] and holder["instance"].state() != "stopped":
        raise AwsError("IncorrectState", "Unable to detach the root volume of a running instance")
    volumes.detach(volume)
    return attachment | {"State": "detaching"}
