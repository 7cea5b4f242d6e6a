"""Faults of other kinds than the basic ones, written without sight of the thorough suite."""

from collections.abc import Callable

import numpy as np

from benchmarks.strength_faults import (
    Array,
    Fault,
    Memory,
    Run,
    Tensors,
    is_float,
    on_inputs,
    on_outputs,
    shapes,
    texts,
)


def where(
    applies: Callable[[Array], bool], change: Callable[[Array], Array]
) -> Callable[[str, Array], Array]:
    return lambda _, a: change(a).astype(a.dtype) if applies(a) else a


def is_integer(a: Array) -> bool:
    return a.dtype.kind == "i"


def is_picture(a: Array) -> bool:
    return a.ndim == 4 and 3 in (a.shape[1], a.shape[3])


def column_major(_: str, a: Array) -> Array:
    return a.ravel("F").reshape(a.shape)


def softmax(a: Array) -> Array:
    powers = np.exp(a - a.max(-1, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def refused_if(too_much: Callable[[Tensors], bool]) -> Fault:
    def fault(feed: Tensors, run: Run, _: Memory) -> Tensors:
        if too_much(feed):
            raise ValueError("the request is past a limit")
        return run(feed)

    return fault


def rows_of(feed: Tensors) -> int:
    first = next(iter(feed.values()))
    return len(first) if first.ndim else 0


def rows_past_8_unwritten(feed: Tensors, run: Run, _: Memory) -> Tensors:
    """The server splits a batch into chunks of 8, and copies only the first chunk's results."""
    reply = {name: a.copy() for name, a in run(feed).items()}
    for a in reply.values():
        if a.shape[:1] == (rows_of(feed),):
            a[8:] = "" if a.dtype == object else 0
    return reply


def sorted_by_length(feed: Tensors, run: Run, _: Memory) -> Tensors:
    """Rows are sorted longest first, for packing, and never put back."""
    padded = [a for a in feed.values() if is_integer(a) and a.ndim == 2]
    if not padded:
        return run(feed)
    order = np.argsort(-np.count_nonzero(padded[0], axis=1), kind="stable")
    return run({n: a[order] if a.shape[:1] == order.shape else a for n, a in feed.items()})


def side_inputs_of_first_row(feed: Tensors, run: Run, _: Memory) -> Tensors:
    """A batcher stacks the main input, and takes the others from the first row."""
    side = {n: a for n, a in list(feed.items())[1:] if a.shape[:1] == (rows_of(feed),)}
    return run(feed | {name: np.broadcast_to(a[:1], a.shape) for name, a in side.items()})


def padded_with_ones(feed: Tensors, run: Run, _: Memory) -> Tensors:
    """Integer rows are padded to a multiple of 8 with pad id 1, which goes into the mask too."""

    def pad(a: Array) -> Array:
        rows = is_integer(a) and a.ndim == 2
        return np.pad(a, [(0, 0), (0, -a.shape[1] % 8)], constant_values=1) if rows else a

    right, got = run(feed), run({name: pad(a) for name, a in feed.items()})
    return {name: a[tuple(map(slice, right[name].shape))] for name, a in got.items()}


def one_reply_late(feed: Tensors, run: Run, memory: Memory) -> Tensors:
    """The output buffer of a shape is read before the device has written it."""
    right = run(feed)
    reply: Tensors = memory.get(shapes(feed), right)
    memory[shapes(feed)] = right
    return reply


def zeros_keep_old_values(feed: Tensors, run: Run, memory: Memory) -> Tensors:
    """Only non-zero values are written into an input buffer that is never cleared."""
    for name, a in feed.items():
        old = memory.get((name, a.shape), a)
        memory[name, a.shape] = a if a.dtype == object else np.where(a == 0, old, a)
    return run({name: memory[name, a.shape] for name, a in feed.items()})


def cached_by_first_input(feed: Tensors, run: Run, memory: Memory) -> Tensors:
    first = next(iter(feed.values()))
    key = first.shape, tuple(first.flat) if first.dtype == object else first.tobytes()
    return dict(memory.setdefault(key, run(feed)))


def dropout_left_on(feed: Tensors, run: Run, memory: Memory) -> Tensors:
    random = memory.setdefault("random", np.random.default_rng(0))
    drop = where(is_float, lambda a: a * (random.random(a.shape) > 0.1) / 0.9)
    return on_inputs(drop)(feed, run, memory)


def results_capped(feed: Tensors, run: Run, _: Memory) -> Tensors:
    """A list of results, such as detections, is cut to a buffer of 20."""
    return {n: a[:20] if a.ndim and len(a) != rows_of(feed) else a for n, a in run(feed).items()}


FURTHER: dict[str, Fault] = {
    # Types and ranges
    "integers-through-int16": on_inputs(where(is_integer, lambda a: a.astype(np.int16))),
    "integers-through-float16": on_inputs(
        where(is_integer, lambda a: a.clip(-65504, 65504).astype(np.float16))
    ),
    "bytes-saturate-at-127": on_inputs(where(lambda a: a.dtype == "u1", lambda a: a.clip(0, 127))),
    "inputs-through-float16": on_inputs(where(is_float, lambda a: a.astype(np.float16))),
    "outputs-through-float16": on_outputs(where(is_float, lambda a: a.astype(np.float16))),
    "fractions-dropped": on_inputs(where(is_float, np.trunc)),
    "negatives-clipped": on_inputs(where(is_float, lambda a: np.maximum(a, 0))),
    "inputs-clipped-to-6": on_inputs(where(is_float, lambda a: a.clip(-6, 6))),
    "outputs-to-4-decimals": on_outputs(where(is_float, lambda a: a.round(4))),
    # Layout, and steps before and after the model
    "inputs-column-major": on_inputs(column_major),
    "outputs-column-major": on_outputs(column_major),
    "pixels-scaled-twice": on_inputs(where(is_picture, lambda a: a / 255)),
    "picture-upside-down": on_inputs(
        where(is_picture, lambda a: np.flip(a, 2 if a.shape[1] == 3 else 1))
    ),
    "softmax-added": on_outputs(where(lambda a: is_float(a) and a.ndim > 1, softmax)),
    "labels-from-1": on_outputs(where(is_integer, lambda a: a + 1)),
    "dropout-left-on": dropout_left_on,
    # Text
    "text-lowercased": texts(str.lower),
    "text-cut-at-16-bytes": texts(lambda text: text.encode()[:16].decode(errors="ignore")),
    "text-cut-at-a-space": texts(lambda text: text.partition(" ")[0]),
    # Batching
    "rows-past-8-unwritten": rows_past_8_unwritten,
    "sorted-by-length": sorted_by_length,
    "side-inputs-of-first-row": side_inputs_of_first_row,
    "padded-with-ones": padded_with_ones,
    # Limits
    "over-16-rows-refused": refused_if(lambda feed: rows_of(feed) > 16),
    "over-100-kb-refused": refused_if(lambda feed: sum(a.nbytes for a in feed.values()) > 100_000),
    "results-capped-at-20": results_capped,
    # State
    "one-reply-late": one_reply_late,
    "zeros-keep-old-values": zeros_keep_old_values,
    "cached-by-first-input": cached_by_first_input,
}
