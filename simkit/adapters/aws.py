"""Which credentials an adapter for AWS signs with."""

import os
from dataclasses import replace
from typing import Literal

import msgspec

from simkit.adapters.base import Adapter, AdapterError, AdapterSettings
from simkit.adapters.transport import fits_a_header

# botocore's settings, as (name in a config file, variable, default, conversion).
NO_AWS_FILES = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


class AwsOptions(msgspec.Struct, frozen=True):
    region: str = "us-east-1"
    access_key_id: str = ""
    # "default-chain" lets botocore look in ~/.aws and ask the instance's metadata service.
    credentials: Literal["keys", "default-chain"] = "keys"


def keys_of(adapter: Adapter, options: AwsOptions) -> dict[str, str]:
    """By boto3's names, and empty for the default chain. The token is the secret access key."""
    if options.credentials == "default-chain":
        return {}
    keys = {
        "aws_access_key_id": options.access_key_id or os.environ.get("AWS_ACCESS_KEY_ID", ""),
        "aws_secret_access_key": adapter.token,
    }
    if not all(keys.values()):
        raise AdapterError(
            f"the {adapter.name} adapter needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the "
            'option access_key_id and a token, or the option credentials = "default-chain"'
        )
    # A session token is valid only with the keys that it came with.
    is_from_environment = adapter.token == os.environ.get("AWS_SECRET_ACCESS_KEY", "").strip()
    if is_from_environment and os.environ.get("AWS_SESSION_TOKEN"):
        keys["aws_session_token"] = os.environ["AWS_SESSION_TOKEN"]
    keys = {name: value.strip() for name, value in keys.items()}
    if not all(map(fits_a_header, keys.values())):
        raise AdapterError(f"the keys for {adapter.name} have characters that no header can hold")
    return keys


def diverted_settings(settings: AdapterSettings, url: str, token: str) -> AdapterSettings:
    """Settings that leave the account's own credentials out."""
    options = {**settings.options, "credentials": "keys", "access_key_id": "diverted"}
    return replace(settings, url=url, token=token, options=options)
