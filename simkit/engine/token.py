"""Replay tokens: "sk1", then compressed JSON and its checksum in URL-safe base64."""

import base64
import os
import re
import sys
import zlib
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from simkit.engine import plain
from simkit.errors import InputError
from simkit.faults.kinds import Fault, Injection
from simkit.files.shipped import SUITE_SCENARIOS, portable_path
from simkit.kernel.switches import Switch
from simkit.redaction.redactor import Redactor, map_texts, restored

VERSION = 1
MAX_JSON_BYTES = 16 * 2**20
_SHAPE = re.compile(r"sk(\d{1,4})_([A-Za-z0-9_-]+)")
_STOCK_SUBJECT = re.compile(r"^simkit\.(subjects|suites)\.[\w.]+:")
Natural = Annotated[int, msgspec.Meta(ge=0)]


class Token(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    scenario: str
    subject: str | None
    model: str | dict[str, Any]
    hash_seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] | None  # None if it was random.
    inputs: dict[str, Any]
    faults: tuple[Injection, ...]
    choices: tuple[tuple[Natural, ...], ...]
    entropy: Natural
    digest: str
    switches: tuple[Switch, ...] = ()


_DECODER = msgspec.json.Decoder(Token, dec_hook=lambda _, name: Fault(msgspec.convert(name, str)))


def hash_seed() -> int | None:
    """The PYTHONHASHSEED that this interpreter started with."""
    if not sys.flags.hash_randomization:
        return 0
    value = os.environ.get("PYTHONHASHSEED", "")
    return int(value) if value.isdigit() and int(value) else None


def _map_data(token: Token, change: Callable[[str], str]) -> Token:
    inputs = {name: plain.map_texts(value, change) for name, value in token.inputs.items()}
    return msgspec.structs.replace(token, inputs=inputs, model=map_texts(token.model, change))


def _with_current_names(token: Token) -> Token:
    """A stock subject by its public name, and a stock suite's file where it is shipped now."""
    subject = token.subject and _STOCK_SUBJECT.sub("simkit.subjects:", token.subject)
    path, colon, function = token.scenario.partition(":")
    folder, name = os.path.split(path)
    if (
        folder == "scenarios"
        and not os.path.exists(path)
        and os.path.isfile(SUITE_SCENARIOS / name)
    ):
        path = portable_path(SUITE_SCENARIOS / name)
    return msgspec.structs.replace(token, scenario=path + colon + function, subject=subject)


def encode(token: Token) -> str:
    """Without credentials. One that is a variable's value leaves the name of the variable."""
    # An input that is merely called "password" was generated, and the replay needs it.
    redactor = Redactor([repr(token.inputs), repr(token.model)], reads_settings=False)
    token = _map_data(token, redactor.with_references)
    token = _with_current_names(
        msgspec.structs.replace(token, scenario=redactor.text(token.scenario))
    )
    # zlib's own Adler-32 trailer is weak on short inputs, so a CRC covers the compressed bytes.
    packed = zlib.compress(msgspec.json.encode(token, enc_hook=str), 9, wbits=-15)
    signed = packed + zlib.crc32(packed).to_bytes(4, "big")
    return f"sk{VERSION}_{_base64(signed)}"


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def decode(text: str, *, restores_secrets: bool = True) -> Token:
    # Terminals, logs and chat clients wrap long lines and add quotes.
    match = _SHAPE.fullmatch("".join(text.split()).strip("'\"`"))
    if match is None:
        raise InputError("that is not a replay token: one starts with sk1_ and has no punctuation")
    if int(match[1]) != VERSION:
        raise InputError(f"the token has format {match[1]}, and this simkit reads {VERSION}")
    try:
        signed = base64.urlsafe_b64decode(match[2] + "==")
        packed = signed[:-4]
        if _base64(signed) != match[2] or zlib.crc32(packed).to_bytes(4, "big") != signed[-4:]:
            raise ValueError("its checksum does not match")
        unpacker = zlib.decompressobj(wbits=-15)
        document = unpacker.decompress(packed, MAX_JSON_BYTES)
        if not unpacker.eof:
            raise ValueError(f"it does not end within {MAX_JSON_BYTES >> 20} MiB")
        token = _with_current_names(_DECODER.decode(document))
        return _map_data(token, restored) if restores_secrets else token
    except (ValueError, zlib.error, msgspec.MsgspecError, RecursionError) as error:
        cause = "it is cut short" if "base64" in str(error) else error
        raise InputError(f"the token is damaged: {cause}. Copy all of it again") from None
