"""gRPC, called by method path with the stored bytes."""

import codecs
import os
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fixturegen.transport.address import Address
from fixturegen.transport.base import Reply, garbled, reply_limit, timed_out, too_large

# gRPC would log each failed handshake on stderr. We report the cause once.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
import grpc

_CONNECT_SECONDS = 10
_HEALTH = "/grpc.health.v1.Health/Check"


class GrpcTransport:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._connect_seconds = min(max(address.connection.timeout, 1), _CONNECT_SECONDS)
        self._channels: dict[int, Any] = {}
        self._lock = threading.Lock()

    def send(
        self, route: str, body: bytes | None, headers: Mapping[str, str], limit: int, seconds: float
    ) -> Reply:
        reply = self._call(route, body or b"", headers, limit, seconds)
        if reply.status == "UNAVAILABLE":  # gRPC's word for a dead server, and Triton's for a model
            self.reach()
        if reply.status == "DEADLINE_EXCEEDED":
            raise timed_out(seconds)
        return reply

    def reach(self) -> None:
        # Any answer will do, UNIMPLEMENTED too. Connecting gives up before this deadline.
        reply = self._call(_HEALTH, b"", {}, reply_limit(0), self._connect_seconds + 1)
        if reply.status == "UNAVAILABLE":
            self.close()  # a new channel connects at once, where this one would back off
            raise self._address.unreachable(reply.refusal)

    def close(self) -> None:
        with self._lock:
            while self._channels:
                self._channels.popitem()[1].close()

    def _call(
        self, method: str, body: bytes, headers: Mapping[str, str], limit: int, seconds: float
    ) -> Reply:
        metadata = [
            (name.lower(), value.encode() if name.lower().endswith("-bin") else value)
            for name, value in (*headers.items(), *self._address.headers.items())
        ]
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
        refusal = f"gRPC {status}: {self._address.quoted(said)}"
        # A proxy that speaks only HTTP, such as one that sends us to its sign-in page.
        if found := re.search(r"http2 header with status: (30[12378]|407|429|511)", said):
            status = int(found[1])
        return Reply(time.perf_counter() - start, refusal=refusal, status=status)

    def _open(self, limit: int) -> Any:
        options: dict[str, int | str] = {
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
        target, given = f"dns:///{self._address.host_and_port}", self._address.connection
        if given.authority:
            options["grpc.default_authority"] = given.authority
        if not self._address.is_secure:
            return grpc.insecure_channel(target, list(options.items()))
        if given.authority:
            options["grpc.ssl_target_name_override"] = self._address.server_name
        files = given.ca_file, given.key_file or given.cert_file, given.cert_file
        # OpenSSL, which has checked these files, passes over a BOM. gRPC does not.
        pems = (Path(f).read_bytes().removeprefix(codecs.BOM_UTF8) if f else None for f in files)
        trust = grpc.ssl_channel_credentials(*pems)
        return grpc.secure_channel(target, trust, list(options.items()))
