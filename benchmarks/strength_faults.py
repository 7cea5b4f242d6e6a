"""Faults that model servers really have, each as a wrapper around a healthy run.

A fault takes the request's tensors, the healthy model, and a dict that lasts for one replay. It
gives the reply's tensors, or raises, which the server turns into HTTP 500.
"""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Run = Callable[[Tensors], Tensors]
Memory = dict[Any, Any]
Fault = Callable[[Tensors, Run, Memory], Tensors]

CONCURRENT = {"replies-crossed"}
"""These show only under `replay --repeat 3 --concurrency 4`."""


def on_inputs(change: Callable[[str, Array], Array]) -> Fault:
    return lambda feed, run, _: run({name: change(name, a) for name, a in feed.items()})


def on_outputs(change: Callable[[str, Array], Array]) -> Fault:
    return lambda feed, run, _: {name: change(name, a) for name, a in run(feed).items()}


def is_float(a: Array) -> bool:
    return a.dtype.kind == "f"


def is_image(a: Array) -> bool:
    return is_float(a) and a.ndim == 4 and a.shape[1] == 3


def texts(change: Callable[[str], str]) -> Fault:
    each = np.vectorize(change, otypes=[object])
    return on_inputs(lambda _, a: each(a) if a.dtype == object else a)


def swapped(tensors: Tensors) -> Tensors:
    for (m, a), (n, b) in itertools.combinations(tensors.items(), 2):
        if (a.dtype, a.shape) == (b.dtype, b.shape):
            return tensors | {m: b, n: a}
    return tensors


def cut_at_32(_: str, a: Array) -> Array:
    if a.dtype.kind != "i" or a.ndim != 2:
        return a
    return np.where(np.arange(a.shape[1]) < 32, a, 0).astype(a.dtype)


def positions_restart(name: str, a: Array) -> Array:
    return (
        np.broadcast_to(np.arange(a.shape[-1], dtype=a.dtype), a.shape) if "position" in name else a
    )


def shapes(feed: Tensors) -> tuple[tuple[int, ...], ...]:
    return tuple(a.shape for a in feed.values())


def cached_by_shape(feed: Tensors, run: Run, memory: Memory) -> Tensors:
    return dict(memory.setdefault(shapes(feed), run(feed)))


def first_shape_only(feed: Tensors, run: Run, memory: Memory) -> Tensors:
    if memory.setdefault("shapes", shapes(feed)) != shapes(feed):
        raise ValueError("the buffers were bound for another shape")
    return run(feed)


def empty_refused(feed: Tensors, run: Run, _: Memory) -> Tensors:
    if any(a.size == 0 for a in feed.values()):
        raise ValueError("an input has no data")
    return run(feed)


def replies_crossed(feed: Tensors, run: Run, memory: Memory) -> Tensors:
    """Two requests of one shape within 150 ms are batched, and get each other's reply."""
    mine: dict[str, Any] = {"reply": run(feed), "paired": threading.Event()}
    with memory.setdefault("lock", threading.Lock()):
        if other := memory.pop(shapes(feed), None):
            other["reply"], mine["reply"] = mine["reply"], other["reply"]
            other["paired"].set()
            return dict(mine["reply"])
        memory[shapes(feed)] = mine
    mine["paired"].wait(0.15)
    with memory["lock"]:
        if memory.get(shapes(feed)) is mine:
            del memory[shapes(feed)]
    return dict(mine["reply"])


GENERAL: dict[str, Fault] = {
    "mask-ignored": on_inputs(lambda n, a: np.ones_like(a) if "mask" in n else a),
    "inputs-swapped": lambda feed, run, _: run(swapped(feed)),
    "outputs-swapped": lambda feed, run, _: swapped(run(feed)),
    "rows-reversed": on_outputs(lambda _, a: a[::-1] if a.ndim else a),
    "first-row-repeated": on_outputs(lambda _, a: np.broadcast_to(a[:1], a.shape) if a.ndim else a),
    "batch-of-one-squeezed": on_outputs(lambda _, a: a[0] if a.shape[:1] == (1,) else a),
    "truncated-at-32": on_inputs(cut_at_32),
    "positions-restart": on_inputs(positions_restart),
    "height-width-swapped": on_inputs(
        lambda _, a: a.reshape(*a.shape[:2], a.shape[3], a.shape[2]) if is_image(a) else a
    ),
    "channels-reversed": on_inputs(lambda _, a: a[:, ::-1] if is_image(a) else a),
    "nan-becomes-zero": on_inputs(lambda _, a: np.nan_to_num(a) if is_float(a) else a),
    "text-read-as-latin-1": texts(lambda text: text.encode().decode("latin-1")),
    "outputs-3-percent-high": on_outputs(lambda _, a: a * a.dtype.type(1.03) if is_float(a) else a),
    "cached-by-shape": cached_by_shape,
    "first-shape-only": first_shape_only,
    "empty-tensor-refused": empty_refused,
    "replies-crossed": replies_crossed,
}


def basic_faults(inputs: list[str], outputs: list[str]) -> dict[str, Fault]:
    """The general faults, and the loss of the first three and the last input and output."""

    def zeroed(name: str) -> Callable[[str, Array], Array]:
        return lambda n, a: a if n != name else np.full_like(a, "" if a.dtype == object else 0)

    def some(names: list[str]) -> list[str]:
        return list(dict.fromkeys(names[:3] + names[-1:]))

    return (
        GENERAL
        | {f"input-lost:{name}": on_inputs(zeroed(name)) for name in some(inputs)}
        | {f"output-lost:{name}": on_outputs(zeroed(name)) for name in some(outputs)}
    )
