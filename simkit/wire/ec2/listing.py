"""What the Describe actions share: ids, filters and paging."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable, Iterator

from simkit.wire.ec2.actions import Call, action
from simkit.wire.ec2.kinds import Kind
from simkit.wire.ec2.protocol import AwsError, Record, invalid, service, text_of
from simkit.wire.ec2.tag_lists import tags_of
from simkit.wire.messages import Unsupported

Path = tuple[str, ...]
_TOKEN_PREFIX = "after-"
# Most filters spell out the path to their field. These do not.
_IRREGULAR_FILTERS = {
    "Instance": {
        "availability-zone": "Placement.AvailabilityZone",
        "availability-zone-id": "Placement.AvailabilityZoneId",
        "block-device-mapping.volume-id": "BlockDeviceMappings.Ebs.VolumeId",
        "instance.group-id": "SecurityGroups.GroupId",
        "instance.group-name": "SecurityGroups.GroupName",
        "launch-index": "AmiLaunchIndex",
        "owner-id": "OwnerId",
        "reservation-id": "ReservationId",
        "tenancy": "Placement.Tenancy",
    },
    "InstanceStatus": {
        "instance-status.reachability": "InstanceStatus.Details.Status",
        "system-status.reachability": "SystemStatus.Details.Status",
    },
    "Image": {"owner-alias": "ImageOwnerAlias"},
    "SecurityGroup": {"ip-permission.cidr": "IpPermissions.IpRanges.CidrIp"},
    "SpotInstanceRequest": {"launch.instance-type": "LaunchSpecification.InstanceType"},
    "Subnet": {"cidr": "CidrBlock"},
    "Vpc": {"cidr": "CidrBlock"},
}


def matching(call: Call, shape: str, records: Iterable[Record]) -> Iterator[Record]:
    """Those that pass every filter. One filter's values are alternatives."""
    tests = [_test(call.action, shape, it) for it in call.given.get("Filters", ())]
    return (record for record in records if all(test(record) for test in tests))


def page(
    call: Call, records: Iterable[Record], key: Callable[[Record], str]
) -> tuple[list[Record], str | None]:
    """A token names the last record shown, so that a deletion shifts no other out of sight."""
    size, token = call.given.get("MaxResults"), call.given.get("NextToken")
    if size is not None and size < 1:
        raise invalid(f"Value ( {size} ) for parameter maxResults is invalid")
    after = ""
    if token:
        try:
            after = bytes.fromhex(token.split(_TOKEN_PREFIX)[1]).decode()
        except (ValueError, IndexError):
            raise AwsError("InvalidPaginationToken", "The pagination token is invalid") from None
    rest = sorted((record for record in records if key(record) > after), key=key)
    if size is None or len(rest) <= size:
        return rest, None
    return rest[:size], _TOKEN_PREFIX + key(rest[size - 1]).encode().hex()


def listing(call: Call, field: str, records: Iterable[Record], *key_fields: str) -> Record:
    """The whole reply, with one page of the matching records under `field`."""
    ec2 = service("ec2")
    list_shape = ec2.members(ec2.shape_of(call.action, "output"))[field].shape
    found = matching(call, ec2.shapes[list_shape]["member"]["shape"], records)
    shown, token = page(call, found, lambda it: " ".join(str(it[key]) for key in key_fields))
    return {field: shown, "NextToken": token}


def describes(kind: Kind, field: str, get: Callable[[Call, str], Record] | None = None) -> None:
    """Define DescribeFIELD, which takes ids, names and filters. `get` finds a record by its id."""

    @action(f"Describe{field}")
    def describe(call: Call) -> Record:
        region = call.region
        ids = call.given.get(f"{kind.id_field}s", ())
        asked = [get(call, id) if get else region.get(kind, id) for id in ids]
        asked += [region.get_named(kind, it) for it in call.given.get(f"{kind.name_field}s", ())]
        records = {it[kind.id_field]: it for it in asked} or region.records[kind]
        return listing(call, field, records.values(), kind.id_field)


def _test(action_name: str, shape: str, given: Record) -> Callable[[Record], bool]:
    name, values = given.get("Name", ""), given.get("Values", [])
    # `*` and `?` are the only wildcards, and a backslash escapes them.
    globs = (re.sub(r"\\(.)|(\[)", _literally, value) for value in values)
    matches = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match
    if name.startswith("tag:"):
        return lambda it: (value := tags_of(it).get(name[4:])) is not None and bool(matches(value))
    path = _path(action_name, shape, name)
    return lambda record: any(matches(text_of(value)) for value in _values(record, path))


def _literally(match: re.Match[str]) -> str:
    character = match[1] or match[2]
    return f"[{character}]" if character in "*?[" else character


def _values(found: object, path: Path) -> Iterator[object]:
    if isinstance(found, list):
        for item in found:
            yield from _values(item, path)
    elif isinstance(found, dict):
        yield from _values(found.get(path[0]), path[1:])
    elif found is not None:
        yield found


@functools.lru_cache(maxsize=1024)
def _path(action_name: str, shape: str, name: str) -> Path:
    if irregular := _IRREGULAR_FILTERS.get(shape, {}).get(name):
        return tuple(irregular.split("."))
    if path := _spelled_path(shape, re.split(r"[-.]", name.lower(), maxsplit=12)):
        return path
    ec2 = service("ec2")
    filters = ec2.shapes[ec2.shape_of(action_name, "input") or ""]["members"]["Filters"]
    if f"<code>{name}</code>" in filters.get("documentation", ""):
        raise Unsupported(f"the filter {name} of {action_name}")
    raise invalid(f"The filter '{name[:100]}' is invalid")


def _spelled_path(shape_name: str, words: list[str]) -> Path | None:
    """Such as State.Name for "instance-state-name", since State is `instanceState` in XML."""
    ec2 = service("ec2")
    shape = ec2.shapes[shape_name]
    if shape["type"] == "list":
        return _spelled_path(shape["member"]["shape"], words)
    if shape["type"] != "structure":
        return None if words else ()
    for count in range(len(words), 0, -1):
        spellings = {"".join(words[:count]) + ending for ending in ("", "s", "es", "set")}
        for member in ec2.members(shape_name).values():
            if not spellings.isdisjoint((member.name.lower(), member.element.lower())):
                rest = _spelled_path(member.shape, words[count:])
                if rest is not None:
                    return (member.name, *rest)
    return None
