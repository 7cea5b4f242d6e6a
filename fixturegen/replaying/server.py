"""A server under test: whether it is ready, and which encodings it takes."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from fixturegen.clients.address import Address
from fixturegen.clients.transport import Reply, reply_limit, transport_to
from fixturegen.core.case import Exchange, ServedName
from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.replaying.selection import Selection
from fixturegen.store.fixtures import Fixture, manifest_of
from fixturegen.tensors.messages import message_class, parse

_POLL_SECONDS = 0.1
_PROBE_SECONDS = 5
_BINARY_PROBES = 8


class Server:
    def __init__(self, selection: Selection, address: Address, fixtures: Sequence[Fixture]) -> None:
        self.address = address
        self.transport, self._timeout = transport_to(address), address.connection.timeout
        self._good = [
            (f, sent) for f in fixtures for sent in selection.exchanges(f) if sent.response
        ]
        self._takes_binary: bool | None = None

    def send(self, exchange: Exchange, body: bytes, limit: int) -> Reply:
        route, headers = exchange.http_path or "", exchange.headers
        if self.address.is_grpc:  # Predict names no model, but `fixturegen serve` may hold many
            model = route.removeprefix("/v1/models/").removesuffix(":predict")
            headers = {"fixturegen-model": model.replace("/versions/", "/")} if model else {}
            route = exchange.grpc_method or ""
        reply = self.transport.send(route, body, headers, limit, self._timeout)
        if exchange.encoding == "bin" and not reply.refusal:
            self._takes_binary = True
        return reply

    def takes_binary(self) -> bool:
        """KServe takes the binary extension without declaring it, so some requests are tried."""
        if self._takes_binary is None:
            binary = {f.model: (f, sent) for f, sent in self._good if sent.encoding == "bin"}
            with suppress(Fault):
                listed = self.transport.send("/v2", None, {}, reply_limit(0), self._timeout).body
                self._takes_binary = b'"binary_tensor_data"' in listed
            self._takes_binary = self._takes_binary or any(
                self._answers(*pair) for pair in list(binary.values())[:_BINARY_PROBES]
            )
        return self._takes_binary

    def wait(self, seconds: float, watch: Callable[[], None] = lambda: None) -> None:
        """Raise EnvironmentFault if it is not up in time. `watch` may raise to end the wait."""
        if not seconds:
            self.transport.reach()
            return
        deadline = time.monotonic() + seconds
        loading = {manifest_of(f).served_as: (f, e) for f, e in self._good if e.format == "v2"}
        models = len(loading)
        while True:
            watch()
            try:
                self.transport.reach()
                ready = self._poll(loading, deadline)
            except EnvironmentFault as fault:
                untrusted = fault.code == "tls-failed" and "verif" in fault.problem.lower()
                if untrusted or time.monotonic() >= deadline:
                    raise
            else:
                if ready is None or (ready and not loading):
                    return
                if time.monotonic() >= deadline:
                    # The models that are still missing then fail one by one, in the server's words.
                    if ready or len(loading) < models:
                        return
                    problem = f"{self.address} is still not ready after {seconds:g} s"
                    raise EnvironmentFault("not-ready", problem, "See its log, or raise --wait")
            time.sleep(_POLL_SECONDS)

    def _poll(
        self, loading: dict[ServedName, tuple[Fixture, Exchange]], deadline: float
    ) -> bool | None:
        """The server's readiness. Models that are ready leave `loading`."""
        seconds = min(_PROBE_SECONDS, max(deadline - time.monotonic(), 1))
        format_name = "v2" if any(sent.format == "v2" for _, sent in self._good) else "ort"
        try:
            ready = self._ready(format_name, None, seconds)
            # MLServer is "ready" before it has begun to load, and knows no model until then.
            for model in list(loading) if ready is not None else ():
                state = self._ready("v2", model, seconds)
                if state or (state is None and ready and self._answers(*loading[model])):
                    del loading[model]
        except Fault:
            return False
        return ready

    def _answers(self, fixture: Fixture, exchange: Exchange) -> bool:
        try:
            limit = reply_limit(len(fixture.read(exchange.response or "")))
            return not self.send(exchange, fixture.read(exchange.request), limit).refusal
        except Fault:
            return False

    def _ready(self, format_name: str, model: ServedName | None, seconds: float) -> bool | None:
        if not self.address.is_grpc:
            path = "/v2/health/ready" if format_name == "v2" else "/"
            if model:
                version = f"/versions/{model.version}" if model.version else ""
                path = f"/v2/models/{model.name}{version}/ready"
            status = self.transport.send(path, None, {}, reply_limit(0), seconds).status
            if status in (502, 503, 504) or (format_name, status) == ("v2", 400):
                return False
            return status == 200 or None
        if format_name != "v2":
            return None
        call = "ModelReady" if model else "ServerReady"
        fields = {"name": model.name, "version": model.version} if model else {}
        request = message_class(f"inference.{call}Request")(**fields).SerializeToString()
        route = f"/inference.GRPCInferenceService/{call}"
        reply = self.transport.send(route, request, {}, reply_limit(0), seconds)
        if reply.refusal:
            return False if reply.status == "UNAVAILABLE" else None
        return bool(parse(f"inference.{call}Response", reply.body).ready)
