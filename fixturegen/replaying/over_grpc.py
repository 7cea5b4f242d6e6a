"""gRPC, called by method path with the stored bytes."""

import os
import threading
import time
from pathlib import Path
from typing import Any

from fixturegen.core.case import Exchange, ServedName
from fixturegen.replaying.endpoint import Endpoint
from fixturegen.replaying.transport import Reply, garbled, reply_limit, timed_out, too_large
from fixturegen.tensors.messages import message_class, parse

# gRPC would log each failed handshake on stderr. We report the cause once.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
import grpc

_SERVICE = "/inference.GRPCInferenceService"
_CONNECT_SECONDS = 10


def _model(exchange: Exchange) -> str:
    """NAME[/VERSION]. Predict names no model, but `fixturegen serve` may hold many."""
    path = (exchange.http_path or "") if exchange.format == "ort" else ""
    return path.removeprefix("/v1/models/").removesuffix(":predict").replace("/versions/", "/")


class GrpcTransport:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint, self._timeout = endpoint, timeout
        self._connect_seconds = min(max(timeout, 1), _CONNECT_SECONDS)
        self._channels: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._metadata = [
            (name.lower(), value.encode() if name.lower().endswith("-bin") else value)
            for name, value in endpoint.headers.items()
        ]

    def send(self, exchange: Exchange, body: bytes, limit: int) -> Reply:
        reply = self._call(exchange.grpc_method or "", body, self._timeout, limit, _model(exchange))
        if reply.status == "UNAVAILABLE":  # gRPC's word for a dead server, and Triton's for a model
            self.reach()
        if reply.status == "DEADLINE_EXCEEDED":
            raise timed_out(self._timeout)
        return reply

    def reach(self) -> None:
        # Any answer will do, UNIMPLEMENTED too. Connecting gives up before this deadline.
        reply = self._call("/grpc.health.v1.Health/Check", b"", self._connect_seconds + 1)
        if reply.status == "UNAVAILABLE":
            self.close()  # a new channel connects at once, where this one would back off
            raise self._endpoint.unreachable(reply.refusal)

    def ready(self, format_name: str, model: ServedName | None, seconds: float) -> bool | None:
        if format_name != "v2":
            return None
        call = "ModelReady" if model else "ServerReady"
        fields = {"name": model.name, "version": model.version} if model else {}
        request = message_class(f"inference.{call}Request")(**fields).SerializeToString()
        reply = self._call(f"{_SERVICE}/{call}", request, seconds)
        if reply.refusal:
            return False if reply.status in ("UNAVAILABLE", "DEADLINE_EXCEEDED") else None
        try:
            return bool(parse(f"inference.{call}Response", reply.body).ready)
        except ValueError as error:
            raise garbled(str(error)) from error

    def declares_binary(self) -> bool:
        return False

    def close(self) -> None:
        with self._lock:
            while self._channels:
                self._channels.popitem()[1].close()

    def _call(
        self, method: str, body: bytes, seconds: float, limit: int = reply_limit(0), model: str = ""
    ) -> Reply:
        metadata = [("fixturegen-model", model), *self._metadata] if model else self._metadata
        with self._lock:
            if limit not in self._channels:
                self._channels[limit] = self._open(limit)
            call = self._channels[limit].unary_unary(method)
        start = time.perf_counter()
        try:
            data = call(body, timeout=seconds, metadata=metadata)
        except grpc.RpcError as error:
            status, said = error.code().name, error.details() or "no text"
            # A server words its own limit the same way, when the request is over it.
            if status == "RESOURCE_EXHAUSTED" and f"vs. {limit})" in said and len(body) <= limit:
                raise too_large(limit) from error
        except ValueError as error:  # another thread found the server gone, and closed the channel
            status, said = "UNAVAILABLE", str(error)
        else:
            if data is None:
                raise garbled("the call ended without a message")
            return Reply(time.perf_counter() - start, data)
        refusal = f"gRPC {status}: {self._endpoint.quoted(said)}"
        return Reply(time.perf_counter() - start, refusal=refusal, status=status)

    def _open(self, limit: int) -> Any:
        options = {
            "grpc.max_receive_message_length": limit,
            "grpc.max_send_message_length": -1,
            # Despite its name, this is how long connecting may take.
            "grpc.min_reconnect_backoff_ms": int(self._connect_seconds * 1000),
            "grpc.use_local_subchannel_pool": 1,
            # Contact only the given address, and send each request once.
            "grpc.enable_http_proxy": 0,
            "grpc.service_config_disable_resolution": 1,
            "grpc.enable_retries": 0,
        }
        target, ca_file = f"dns:///{self._endpoint.authority}", self._endpoint.ca_file
        if not self._endpoint.is_secure:
            return grpc.insecure_channel(target, list(options.items()))
        trust = grpc.ssl_channel_credentials(Path(ca_file).read_bytes() if ca_file else None)
        return grpc.secure_channel(target, trust, list(options.items()))
