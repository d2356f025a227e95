"""Launch templates and their versions."""

from __future__ import annotations

from simkit.wire.ec2.account import ACCOUNT_ID, Region
from simkit.wire.ec2.actions import Call, action
from simkit.wire.ec2.kinds import INSTANCE, TEMPLATE
from simkit.wire.ec2.listing import describes, listing
from simkit.wire.ec2.protocol import AwsError, Record, required
from simkit.wire.ec2.tag_lists import tags_for

_CREATOR = f"arn:aws:iam::{ACCOUNT_ID}:user/simkit"

describes(TEMPLATE, "LaunchTemplates")


def over_template(region: Region, reference: Record | None, given: Record) -> Record:
    """The fields of a launch, over those of the template that it refers to."""
    if not reference:
        return given
    data = _version(region.pick(TEMPLATE, reference), reference.get("Version"))[
        "LaunchTemplateData"
    ]
    tags = [*data.get("TagSpecifications", ()), *given.get("TagSpecifications", ())]
    placement = data.get("Placement", {}) | given.get("Placement", {})
    merged: Record = data | given | {"TagSpecifications": tags, "Placement": placement}
    if "NetworkInterfaces" in data and "SubnetId" in given:
        subnet = {"SubnetId": merged.pop("SubnetId")}
        merged["NetworkInterfaces"] = [it | subnet for it in merged["NetworkInterfaces"]]
    return merged


def _version(template: Record, name: str | None) -> Record:
    numbers = {
        "$Latest": template["LatestVersionNumber"],
        "$Default": template["DefaultVersionNumber"],
    }
    name = name or "$Default"
    version: Record | None = template["versions"].get(str(numbers.get(name, name)))
    if version is None:
        message = f"The launch template has no version {name}"
        raise AwsError("InvalidLaunchTemplateId.VersionNotFound", message)
    return version | {"DefaultVersion": version["VersionNumber"] == numbers["$Default"]}


def _add_version(call: Call, template: Record, base: Record) -> None:
    number = template["LatestVersionNumber"] = len(template["versions"]) + 1
    template["versions"][str(number)] = {
        **{name: template[name] for name in (TEMPLATE.id_field, TEMPLATE.name_field, "CreatedBy")},
        "VersionNumber": number,
        "VersionDescription": call.given.get("VersionDescription"),
        "CreateTime": call.region.account.date(),
        "LaunchTemplateData": base | call.given["LaunchTemplateData"],
    }


@action("CreateLaunchTemplate")
def create_template(call: Call) -> Record:
    region, name = call.region, call.given["LaunchTemplateName"]
    region.check_is_new(TEMPLATE, name, "InvalidLaunchTemplateName.AlreadyExistsException")
    tags_for(INSTANCE, call.given["LaunchTemplateData"])
    record = {
        "LaunchTemplateName": name,
        "CreateTime": region.account.date(),
        "CreatedBy": _CREATOR,
        "DefaultVersionNumber": 1,
        "versions": {},
    }
    _add_version(call, region.add(TEMPLATE, record, tags_for(TEMPLATE, call.given)), {})
    return {"LaunchTemplate": record}


@action("CreateLaunchTemplateVersion")
def create_version(call: Call) -> Record:
    template, source = call.region.pick(TEMPLATE, call.given), call.given.get("SourceVersion")
    _add_version(call, template, _version(template, source)["LaunchTemplateData"] if source else {})
    return {"LaunchTemplateVersion": _version(template, "$Latest")}


@action("ModifyLaunchTemplate")
def modify_template(call: Call) -> Record:
    template = call.region.pick(TEMPLATE, call.given)
    version = _version(template, required(call.given, "DefaultVersion"))
    template["DefaultVersionNumber"] = version["VersionNumber"]
    return {"LaunchTemplate": template}


@action("DescribeLaunchTemplateVersions")
def describe_versions(call: Call) -> Record:
    template, given = call.region.pick(TEMPLATE, call.given), call.given
    versions = [_version(template, it) for it in given.get("Versions") or template["versions"]]
    first = _version(template, given.get("MinVersion", "1"))["VersionNumber"]
    last = _version(template, given.get("MaxVersion", "$Latest"))["VersionNumber"]
    wanted = (it for it in versions if first <= it["VersionNumber"] <= last)
    ranked = (it | {"rank": f"{it['VersionNumber']:09d}"} for it in wanted)
    return listing(call, "LaunchTemplateVersions", ranked, "rank")


@action("DeleteLaunchTemplate")
def delete_template(call: Call) -> Record:
    template = call.region.pick(TEMPLATE, call.given)
    call.region.remove(TEMPLATE, template)
    return {"LaunchTemplate": template}
