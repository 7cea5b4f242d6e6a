"""Sends one good request, once or many times, and checks every reply."""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fixturegen.clients.redaction import SHORTEST_SECRET
from fixturegen.clients.refusals import refusal_fault
from fixturegen.clients.transport import garbled, reply_limit
from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.mismatch import Mismatch
from fixturegen.replaying.judge import expectation_of, mismatch_fault
from fixturegen.replaying.server import Server
from fixturegen.store.fixtures import Fixture


class GoodRequest:
    def __init__(self, server: Server, fixture: Fixture, sent: Exchange, config: Config) -> None:
        self._server, self.exchange = server, sent
        self._expected = expectation_of(fixture, sent, config)
        self._body = fixture.read(sent.request)
        self.limit = reply_limit(self._expected.stored_bytes)
        self._last_right: object = None
        self.answered = self.passed = self.resent = False
        self.status: int | str | None = None

    def once(self) -> float:
        """The seconds that a right reply took. A wrong one is a Fault."""
        reply = self._server.send(self.exchange, self._body, self.limit)
        self.status = reply.status
        if reply.resent:
            self.resent = True
        if reply.refusal:
            raise refusal_fault(reply, len(self._body))
        self.answered = True
        # The same bytes need no second look, which keeps the client out of the latencies.
        codec, encoding = self._expected.format, self.exchange.encoding
        if not self._server.address.is_grpc:
            encoding = codec.reply_encoding(reply.headers, encoding)
        seen = reply.body, encoding, [reply.headers.get(name) for name in codec.decoding_headers]
        if seen != self._last_right:
            try:
                mismatches = self._expected.mismatches(reply.body, encoding, reply.headers)
            except ValueError as error:
                raise garbled(self._server.address.quoted(error)) from error
            if mismatches:
                raise mismatch_fault(tuple(map(self._redacted, mismatches)))
            self._last_right = seen
        self.passed = True
        return reply.seconds

    def repeatedly(self, count: int, concurrency: int) -> dict[str, Any]:
        """The latency fields of the report."""
        seconds: list[float] = []
        faults: list[Fault] = []
        turns, lock, stop = iter(range(count)), threading.Lock(), threading.Event()

        def work() -> None:
            try:
                while not stop.is_set():
                    with lock:
                        if next(turns, None) is None:
                            return
                    try:
                        seconds.append(self.once())
                    except Fault as fault:
                        faults.append(faults[0] if faults else fault)  # each holds a whole reply
                        if fault.code == "timeout" or not self.answered:
                            stop.set()
            except BaseException:
                stop.set()
                raise

        pool, start = ThreadPoolExecutor(concurrency), time.perf_counter()
        try:
            for worker in [pool.submit(work) for _ in range(min(concurrency, count))]:
                worker.result()
        finally:
            stop.set()
            pool.shutdown(wait=False)  # on Ctrl-C, closing the transport ends the threads
        if faults:
            first, total = faults[0], len(faults) + len(seconds)
            self.passed = False
            problem = (
                f"{len(faults):,} of {total:,} replies were wrong. The first:\n{first.problem}"
            )
            raise Fault(first.code, problem, first.remedy, first.mismatches)
        seconds.sort()
        ranks = {"min": 0, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
        return {
            "requests": count,
            "concurrency": concurrency,
            "requests_per_second": round(count / (time.perf_counter() - start), 1),
            "latency_ms": {
                name: round(1000 * seconds[max(math.ceil(rank * count / 100) - 1, 0)], 3)
                for name, rank in ranks.items()
            },
        }

    def _redacted(self, mismatch: Mismatch) -> Mismatch:
        def hide(text: str) -> str:
            return self._server.address.redacted(text, SHORTEST_SECRET)

        samples = tuple(replace(sample, actual=hide(sample.actual)) for sample in mismatch.samples)
        tensor, message = hide(mismatch.tensor), hide(mismatch.message)
        return replace(mismatch, tensor=tensor, message=message, samples=samples)
