"""Tags on any kind of resource."""

from __future__ import annotations

from simkit.wire.ec2.actions import Call, action
from simkit.wire.ec2.instance import find
from simkit.wire.ec2.kinds import INSTANCE, KINDS_BY_PREFIX
from simkit.wire.ec2.listing import listing
from simkit.wire.ec2.protocol import AwsError, Record
from simkit.wire.ec2.tag_lists import tag_list, tags_of, with_tags


def _record(call: Call, id: str) -> Record:
    if (kind := KINDS_BY_PREFIX.get(id.partition("-")[0])) is None:
        raise AwsError("InvalidID", f"The ID '{id}' is not valid")
    return find(call, [id])[0].record if kind is INSTANCE else call.region.get(kind, id)


def _without(old: dict[str, str], unwanted: list[Record]) -> list[Record]:
    """A tag with a value goes only if the value matches. With none named, all go."""
    named = {tag.get("Key", ""): tag.get("Value") for tag in unwanted or tag_list(old)}
    gone = {key for key in named.keys() & old if named[key] in (None, old[key])}
    return tag_list({k: v for k, v in old.items() if k not in gone or k.startswith("aws:")})


@action("CreateTags", "DeleteTags")
def change_tags(call: Call) -> None:
    records, tags = [_record(call, id) for id in call.given["Resources"]], call.given.get("Tags")
    change = with_tags if call.action == "CreateTags" else _without
    # One refusal means that none is changed.
    for record, new in [(record, change(tags_of(record), tags or [])) for record in records]:
        record["Tags"] = new or None
        if "on_retag" in record:
            record["on_retag"]()


@action("DescribeTags")
def describe_tags(call: Call) -> Record:
    records = (
        {"ResourceId": id, "ResourceType": kind.name, **tag, "Tags": [tag]}
        for kind, table in call.region.records.items()
        for id, record in table.items()
        for tag in record.get("Tags") or ()
    )
    return listing(call, "Tags", records, "ResourceId", "Key")
