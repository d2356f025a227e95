"""A certificate authority for one probe. Its key stays in memory; only the command trusts it."""

import ssl
import threading
import warnings
from pathlib import Path

import certifi
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "DENO_CERT", "HTTPLIB2_CA_CERTS"),
)
FILE_NAME = "authority.pem"
PYTHON_FOLDER = "python"  # It belongs on the command's PYTHONPATH.
_CERTIFI = f"""import os
__version__ = {certifi.__version__!r}
def where(): return os.path.join(os.path.dirname(__file__), "cacert.pem")
def contents():
    with open(where()) as file: return file.read()
"""


class Authority:
    """`with_public_roots` is for a command that may also reach real hosts."""

    def __init__(self, *, with_public_roots: bool) -> None:
        self._issuer = trustme.CA(organization_name="simkit probe")
        self._bundle = self._issuer.cert_pem.bytes()
        if with_public_roots:
            self._bundle += Path(
                ssl.get_default_verify_paths().cafile or certifi.where()
            ).read_bytes()
        self._for_java = self._java_store()
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    def context_for(self, host: str) -> ssl.SSLContext:
        with self._lock:
            if host not in self._contexts:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.set_alpn_protocols(["http/1.1"])
                self._issuer.issue_cert(host).configure_cert(context)
                self._contexts[host] = context
            return self._contexts[host]

    def install(self, folder: Path) -> dict[str, str]:
        """Returns the variables that have clients trust it."""
        (bundle := folder / FILE_NAME).write_bytes(self._bundle)
        (store := folder / "authority.p12").write_bytes(self._for_java)
        # A Python client that asks certifi for its roots heeds no variable.
        (package := folder / PYTHON_FOLDER / "certifi").mkdir(parents=True)
        (package / "cacert.pem").write_bytes(self._bundle)
        for name in ("__init__.py", "core.py"):
            (package / name).write_text(_CERTIFI)
        for_java = f'-Djavax.net.ssl.trustStore="{store}"'
        return dict.fromkeys(_VARIABLES, str(bundle)) | {"JAVA_TOOL_OPTIONS": for_java}

    def _java_store(self) -> bytes:
        # Some public roots are too old for the parser, which only warns of that for now.
        with warnings.catch_warnings(action="ignore"):
            roots = x509.load_pem_x509_certificates(self._bundle)
        named = [pkcs12.PKCS12Certificate(it, b"%d" % at) for at, it in enumerate(roots)]
        return pkcs12.serialize_java_truststore(named, NoEncryption())
