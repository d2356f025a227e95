"""The calls of STS, IAM and Service Quotas that launchers make first. No policy is enforced."""

from __future__ import annotations

from urllib.parse import quote

from simkit.fakes.sections import Ec2Quota
from simkit.wire.ec2.account import ACCOUNT_ID
from simkit.wire.ec2.actions import Call, action
from simkit.wire.ec2.protocol import AwsError, Record
from simkit.wire.messages import Unsupported

# Each quota's family of instance types, and whether it is for spot instances.
_VCPU_QUOTAS: dict[str, tuple[Ec2Quota, bool]] = {
    "L-1216C47A": ("standard", False),
    "L-417A185B": ("p", False),
    "L-DB2E81BA": ("g", False),
    "L-34B43A08": ("standard", True),
    "L-7212CCBC": ("p", True),
    "L-3819A6DF": ("g", True),
}


@action("GetCallerIdentity", service="sts")
def get_identity(call: Call) -> Record:
    arn = f"arn:aws:iam::{ACCOUNT_ID}:user/simkit"
    return {"Account": ACCOUNT_ID, "UserId": "AIDA" + "0" * 17, "Arn": arn}


def _table(call: Call, kind: str) -> dict[str, Record]:
    """`kind` is "Role" or "InstanceProfile"."""
    return call.region.account.roles if kind == "Role" else call.region.account.profiles


def _entity(call: Call, kind: str) -> Record:
    if (found := _table(call, kind).get(name := call.given[f"{kind}Name"])) is None:
        raise AwsError("NoSuchEntity", f"{kind} {name} cannot be found.", 404)
    return found


@action("CreateRole", "CreateInstanceProfile", service="iam")
def create(call: Call) -> Record:
    kind, account = call.action.removeprefix("Create"), call.region.account
    table, name, path = _table(call, kind), call.given[f"{kind}Name"], call.given.get("Path", "/")
    if name in table:
        raise AwsError("EntityAlreadyExists", f"{kind} {name} already exists.", 409)
    prefix, word = ("AROA", "role") if kind == "Role" else ("AIPA", "instance-profile")
    table[name] = call.given | {
        f"{kind}Id": account.new_id(prefix).replace("-", ""),
        "Path": path,
        "Arn": f"arn:aws:iam::{ACCOUNT_ID}:{word}{path}{name}",
        "CreateDate": account.date(),
        "AssumeRolePolicyDocument": quote(call.given.get("AssumeRolePolicyDocument", "")),
        "Roles": [],
    }
    if arn := call.given.get("PermissionsBoundary"):
        boundary = {"PermissionsBoundaryType": "Policy", "PermissionsBoundaryArn": arn}
        table[name]["PermissionsBoundary"] = boundary
    return {kind: table[name]}


@action("GetRole", "GetInstanceProfile", service="iam")
def get(call: Call) -> Record:
    kind = call.action.removeprefix("Get")
    return {kind: _entity(call, kind)}


@action("AttachRolePolicy", "PutRolePolicy", service="iam")
def grant(call: Call) -> None:
    _entity(call, "Role")


@action("AddRoleToInstanceProfile", service="iam")
def add_role(call: Call) -> None:
    profile, role = _entity(call, "InstanceProfile"), _entity(call, "Role")
    if profile["Roles"]:
        raise AwsError("LimitExceeded", "An instance profile can have only one role.", 409)
    profile["Roles"].append(role)


@action("GetServiceQuota", service="servicequotas")
def get_quota(call: Call) -> Record:
    owner, code = call.given.get("ServiceCode"), str(call.given.get("QuotaCode"))
    if owner != "ec2" or code not in _VCPU_QUOTAS:
        raise Unsupported(f"the quota {code[:40]} of {str(owner)[:40]}")
    (family, is_spot), model = _VCPU_QUOTAS[code], call.region.account.model
    quota = {
        "ServiceCode": owner,
        "ServiceName": "Amazon EC2",
        "QuotaCode": code,
        "QuotaName": f"vCPUs of {'spot' if is_spot else 'on-demand'} {family} instances",
        "QuotaArn": f"arn:aws:servicequotas:{call.region.name}:{ACCOUNT_ID}:ec2/{code}",
        "Value": float((model.spot_vcpu_quotas if is_spot else model.vcpu_quotas)[family]),
        "Unit": "None",
        "Adjustable": True,
        "GlobalQuota": False,
    }
    return {"Quota": quota}
