"""moto's S3 server, behind a layer that refuses calls on request."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from simkit.adapters.extras import missing_extra
from simkit.certify.config import Config, ResourceConfig, TargetConfig
from simkit.certify.loopback import serving
from simkit.certify.stage import NextError, Stage
from simkit.certify.targets import Target
from simkit.errors import InputError
from simkit.ports import (
    InvalidRequest,
    OutcomeUnknown,
    PortError,
    QuotaExceeded,
    RateLimited,
    Unauthorized,
    Unavailable,
)
from simkit.wire.server import HOST

BUCKET = "weights"
_POLL_S = 0.02
# S3 has no quota on bytes. That code is Ceph's.
_ERRORS: dict[type[PortError], tuple[str, ...]] = {
    InvalidRequest: ("400 InvalidArgument", "405 MethodNotAllowed"),
    QuotaExceeded: ("403 QuotaExceeded",),
    Unauthorized: ("400 ExpiredToken", "400 InvalidToken", "403 AccessDenied"),
    RateLimited: ("503 SlowDown",),
    OutcomeUnknown: ("500 InternalError",),
    Unavailable: ("400 RequestTimeout", "409 ConditionalRequestConflict"),
}


@contextlib.contextmanager
def target(scratch: Path) -> Iterator[Target]:
    stage = _Refusals()
    with serving(lambda port: _moto(port, stage)) as url:
        httpx.put(f"{url}/{BUCKET}", trust_env=False, timeout=60).raise_for_status()
        config = Config(
            target=TargetConfig(url, options={"access_key_id": "simulated-key-id"}),
            resource=ResourceConfig(options={"bucket": BUCKET}),
        )
        token = "simulated-secret-5f0c9a"
        yield Target(config, "moto's S3 server", token, skip=lambda s: None, stage=stage)


class _Refusals(Stage):
    """Stands in front of moto, which cannot be told to fail."""

    _error: NextError | None = None
    _spares_reads = False
    _form = 0

    def forms(self, kind: type[PortError]) -> int:
        return len(_ERRORS[kind])

    @contextlib.contextmanager
    def refusing(
        self, protocol: Any, error: NextError, form: int, *, writes: bool
    ) -> Iterator[None]:
        self._error, self._form, self._spares_reads = error, form, writes
        try:
            yield
        finally:
            self._error = None

    def before(self, application: Any) -> Any:
        def answer(environ: dict[str, Any], start: Any) -> Any:
            is_spared = self._spares_reads and environ["REQUEST_METHOD"] in ("GET", "HEAD")
            if self._error is None or is_spared:
                return application(environ, start)
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            status, code = _ERRORS[type(error := self._error())][self._form].split()
            start(f"{status} Refused", [("content-type", "application/xml")])
            return [f"<Error><Code>{code}</Code><Message>{error}</Message></Error>".encode()]

        return answer


@contextlib.contextmanager
def _moto(port: int, stage: _Refusals) -> Iterator[str]:
    try:
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import WSGIRequestHandler, make_server
    except ImportError:
        raise InputError(missing_extra("a simulated S3 server", "s3")) from None

    class Quiet(WSGIRequestHandler):
        def log(self, type: str, message: str, *args: Any) -> None:
            pass

    # One request at a time: moto checks If-None-Match and then writes, with no lock between.
    server = make_server(HOST, port, stage.before(create_backend_app("s3")), request_handler=Quiet)
    thread = threading.Thread(target=server.serve_forever, args=(_POLL_S,), daemon=True)
    thread.start()
    try:
        yield f"http://{HOST}:{server.port}"
    finally:
        server.shutdown()
        thread.join()
