"""What holds for any request, whichever library sends it."""

import ipaddress
import ssl
from typing import Any

import httpx


def fits_a_header(text: str) -> bool:
    return text.isascii() and text.isprintable()


def is_loopback(host: str) -> bool:
    """No proxy can reach such a host, and none should see the token that is meant for it."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def httpx_options(url: str, tls: ssl.SSLContext | bool = True) -> dict[str, Any]:
    """A client's `verify` and `trust_env`, such that loopback is reached directly."""
    parts = httpx.URL(url)
    if not is_loopback(parts.host):
        return {"verify": tls}
    if parts.scheme == "http":
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the CAs costs many requests' time.
    elif tls is True:
        tls = httpx.create_ssl_context(trust_env=True)  # SSL_CERT_FILE still counts.
    return {"verify": tls, "trust_env": False}
