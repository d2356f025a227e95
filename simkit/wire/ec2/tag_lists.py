"""Tags as requests and records list them, and their limits."""

from __future__ import annotations

from collections.abc import Iterable

from simkit.wire.ec2.kinds import Kind
from simkit.wire.ec2.protocol import AwsError, Record, invalid

_MOST_TAGS, _LONGEST_TAG_KEY, _LONGEST_TAG_VALUE = 50, 128, 256


def tags_of(record: Record) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in record.get("Tags") or ()}


def tag_list(tags: dict[str, str]) -> list[Record]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def with_tags(old: dict[str, str], new: Iterable[Record]) -> list[Record]:
    tags = dict(old)
    for tag in new:
        key, value = tag.get("Key", ""), tag.get("Value", "")
        if not 0 < len(key) <= _LONGEST_TAG_KEY or len(value) > _LONGEST_TAG_VALUE:
            raise invalid(
                f"A tag's key has 1 to {_LONGEST_TAG_KEY} characters, and its value up to "
                f"{_LONGEST_TAG_VALUE}"
            )
        if key.startswith("aws:"):
            raise invalid("Tag keys starting with 'aws:' are reserved for internal use")
        tags[key] = value
    if sum(not key.startswith("aws:") for key in tags) > _MOST_TAGS:
        raise AwsError("TagLimitExceeded", f"A resource may have {_MOST_TAGS} tags at most")
    return tag_list(tags)


def tags_for(kind: Kind, given: Record) -> list[Record]:
    specs = (it for it in given.get("TagSpecifications", ()) if it.get("ResourceType") == kind.name)
    return with_tags({}, (tag for spec in specs for tag in spec.get("Tags", ())))
