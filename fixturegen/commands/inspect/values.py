"""A tensor as lines of text: a summary for people, and a full listing for git."""

import json
import math
from collections.abc import Iterator
from itertools import islice, product

import numpy as np
import xxhash

from fixturegen.core.tensor import STRING, Tensor
from fixturegen.core.tolerance import Tolerance
from fixturegen.tensors.arrays import Array, flat_pieces, to_array, widened
from fixturegen.tensors.distances import show
from fixturegen.tensors.spans import chunks

_ROWS, _COLUMNS = 8, 12
_LISTED = 2**20
_BLOCK = 2**12
ROLES = {"request": "input", "response": "output", None: "tensor"}


def quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def describe_tolerance(limit: Tolerance) -> str:
    if limit.compare != "values":
        own = limit.compare
        return f"type, {own} and statistics" if limit.statistics else f"type and {own} only"
    text = f"rtol {limit.rtol:g}, atol {limit.atol:g}" if limit.rtol or limit.atol else "exact"
    if limit.min_cosine is not None:
        text = f"cosine at least {limit.min_cosine:g}"
    additions = {
        " (measured)": limit.measured,
        f", up to {100 * limit.max_differing:g}% may differ": limit.max_differing,
        f", masked by {quoted(limit.mask or '')}": limit.mask,
        ", rows in any order": limit.any_row_order,
    }
    return text + "".join(words for words, applies in additions.items() if applies)


def digest(tensor: Tensor) -> str:
    """Of the values, so that a change shows even where they are not all printed."""
    state = xxhash.xxh3_64()
    for chunk in chunks(tensor.data):
        state.update(chunk)
    for text in tensor.strings:
        state.update(len(text).to_bytes(8, "little") + text)
    return state.hexdigest()


def summary(label: str, tensor: Tensor) -> Iterator[str]:
    yield f"{label}  {tensor}"
    if tensor.size:
        yield f"  {', '.join(_statistics(tensor))}, hash {digest(tensor)}"
        yield from _first_rows(tensor)


def _statistics(tensor: Tensor) -> Iterator[str]:
    if tensor.type is STRING:
        lengths = list(map(len, tensor.strings))
        yield f"{len(set(tensor.strings)):,} distinct, {min(lengths)} to {max(lengths)} bytes long"
    elif tensor.type.kind == "bool":
        true = sum(np.count_nonzero(piece) for piece in flat_pieces(tensor))
        yield f"{true:,} of {tensor.size:,} true"
    else:
        yield from _numeric_statistics(tensor)


def _numeric_statistics(tensor: Tensor) -> Iterator[str]:
    def finite_pieces() -> Iterator[tuple[Array, Array]]:
        for piece in flat_pieces(tensor):
            wide = widened(piece, tensor.type)
            if tensor.type.kind == "complex":
                piece = wide = np.abs(wide)
            if (finite := np.isfinite(wide)).any():
                yield piece[finite], wide[finite]

    ends = [(own[wide.argmin()], own[wide.argmax()], own.size) for own, wide in finite_pieces()]
    count = sum(size for _, _, size in ends)
    if count:
        low, high = min(end[0] for end in ends), max(end[1] for end in ends)
        scale = max(abs(float(low)), abs(float(high))) or 1.0  # keeps sums and squares finite
        mean = sum(float((wide / scale).sum()) for _, wide in finite_pieces()) / count
        spread = sum(float(((wide / scale - mean) ** 2).sum()) for _, wide in finite_pieces())
        of = "magnitude: " if tensor.type.kind == "complex" else ""
        yield f"{of}min {show(low)}, max {show(high)}, mean {mean * scale:.6g}"
        yield f"std {math.sqrt(spread / count) * scale:.6g}"
    if count < tensor.size:
        nans = sum(int(np.isnan(widened(p, tensor.type)).sum()) for p in flat_pieces(tensor))
        yield f"{nans:,} NaN, {tensor.size - count - nans:,} infinite"


def _first_rows(tensor: Tensor) -> Iterator[str]:
    rows = to_array(tensor).reshape(-1, tensor.shape[-1] if tensor.shape else 1)
    for at, row in enumerate(rows[:_ROWS]):
        index = [*map(str, np.unravel_index(at, tensor.shape[:-1])), ":"] if tensor.shape else []
        more = f" ... {len(row) - _COLUMNS:,} more" if len(row) > _COLUMNS else ""
        yield f"  [{','.join(index)}] {' '.join(map(show, row[:_COLUMNS]))}{more}"
    if len(rows) > _ROWS:
        yield f"  ... {len(rows) - _ROWS:,} more rows"


def listing(label: str, tensor: Tensor) -> Iterator[str]:
    """A line for each value and no statistics, so that one changed value is one changed line."""
    yield f"{label}  {tensor}"
    if tensor.annotations:
        yield f"  description and metadata: hash {xxhash.xxh3_64_hexdigest(tensor.annotations)}"
    if not tensor.size:
        return
    flat = to_array(tensor).reshape(-1)
    indices = product(*(map(str, range(min(dim, _LISTED))) for dim in tensor.shape))
    for index, text in zip(islice(indices, _LISTED), _exact(flat[:_LISTED], tensor), strict=True):
        yield f"  {label}[{','.join(index)}] = {text}"
    for start in range(_LISTED, flat.size, _BLOCK):
        block = flat[start : start + _BLOCK]
        data = json.dumps(block.tolist()).encode() if tensor.type is STRING else block.tobytes()
        span = f"values {start} to {start + block.size - 1}"
        yield f"  {label} {span}: hash {xxhash.xxh3_64_hexdigest(data)}"


def _exact(flat: Array, tensor: Tensor) -> list[str]:
    if tensor.type is STRING:
        return list(map(quoted, flat))
    texts = list(map(show, flat))
    if tensor.type.inexact:
        for at in np.flatnonzero(np.isnan(widened(flat, tensor.type))):
            texts[at] += f" (0x{flat[at : at + 1].tobytes()[::-1].hex()})"  # NaNs differ too
    return texts
