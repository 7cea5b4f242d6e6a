"""Sends the cases of one model again and again, with different ones in flight together."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from fixturegen.core.errors import Fault
from fixturegen.replaying.good_request import Dialogue, GoodRequest, play
from fixturegen.replaying.server import Server
from fixturegen.store.fixtures import record_of

_ROUNDS_IN_STEP = 3
_RANKS = {"min": 0, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}


def repeat(server: Server, dialogues: Sequence[Dialogue], count: int, concurrency: int) -> None:
    """Play each `count` times. Raise EnvironmentFault if the server goes away."""
    stop, lock = threading.Event(), threading.Lock()

    def once(dialogue: Dialogue) -> None:
        if not any(request.is_hopeless for request in dialogue):
            play(dialogue, server)

    # A server batches requests of one shape. Left to run freely, those may never meet, or may meet
    # only their own copies, whose replies cannot be told apart. So the first rounds go in step.
    in_step = min(_ROUNDS_IN_STEP, math.ceil(count / 2)) if concurrency > 1 else 0
    in_step = in_step if len(dialogues) > 1 else 0
    waves = _waves(dialogues, concurrency) if in_step else []
    rest = (dialogue for _ in range(count - in_step) for dialogue in dialogues)

    def work() -> None:
        while not stop.is_set():
            with lock:
                if (dialogue := next(rest, None)) is None:
                    return
            once(dialogue)

    for wave in waves * in_step:
        _together([partial(once, dialogue) for dialogue in wave], stop)
    _together([work] * min(concurrency, (count - in_step) * len(dialogues)), stop)


def _waves(dialogues: Sequence[Dialogue], width: int) -> list[list[Dialogue]]:
    """Each dialogue once. Those of one shape share a wave, unless they have one answer too."""
    groups, seen = defaultdict(list), Counter[Hashable]()
    for dialogue in dialogues:
        first = dialogue[0]
        shapes = _shapes(first)
        answer = shapes, record_of(first.fixture).files[first.exchange.response or ""]
        groups[shapes, seen[answer]].append(dialogue)
        seen[answer] += 1
    waves: list[list[Dialogue]] = []
    in_last: set[Hashable] = set()
    for (shapes, _), group in groups.items():
        parts = math.ceil(len(group) / width)
        for part in (group[start::parts] for start in range(parts)):
            if not waves or len(waves[-1]) + len(part) > width or shapes in in_last:
                waves.append([])
                in_last.clear()
            waves[-1] += part
            in_last.add(shapes)
    return waves


def _shapes(request: GoodRequest) -> Hashable:
    try:
        inputs = request.expected.format.stored_case(request.fixture).inputs
    except (Fault, ValueError):
        return ()
    return frozenset((name, tensor.shape) for name, tensor in inputs.items())


def _together(jobs: Sequence[Callable[[], None]], stop: threading.Event) -> None:
    errors: list[BaseException] = []

    def run(job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            errors.append(error)
            stop.set()

    # Daemons: on Ctrl-C, closing the transport ends them.
    threads = [threading.Thread(target=run, args=(job,), daemon=True) for job in jobs]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except BaseException:
        stop.set()
        raise
    if errors:
        raise errors[0]


def latencies(request: GoodRequest, concurrency: int, seconds: float) -> dict[str, Any]:
    """The report's fields. `seconds` is this request's share of the time that all took."""
    times, count = sorted(request.seconds), len(request.seconds)
    return {
        "requests": count,
        "concurrency": concurrency,
        "requests_per_second": round(count / seconds, 1),
        "latency_ms": {
            name: round(1000 * times[max(math.ceil(rank * count / 100) - 1, 0)], 3)
            for name, rank in _RANKS.items()
        },
    }
