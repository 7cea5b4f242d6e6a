"""Makes a valid request from a description of it. The same description gives the same bits."""

from collections.abc import Callable, Mapping

import numpy as np
from msgspec import Struct

from fixturegen.core.tensor import BY_NAME, STRING, Tensor, Tensors
from fixturegen.generate.suite.analysis import ModelAnalysis, is_blank
from fixturegen.generate.suite.axes import Resizing
from fixturegen.generate.suite.ranges import Range
from fixturegen.generate.suite.roles import MASKS, Padding, agreeing
from fixturegen.generate.synthesis.fills import Shape, Uniform, converted, make
from fixturegen.generate.synthesis.sizes import Sizes
from fixturegen.tensors.arrays import Array, from_array, to_array

Arrays = dict[str, Array]
_PATCHES = 4
_WORDS = 16
_JITTER = 0.2


class RequestSpec(Struct, frozen=True):
    resizing: Resizing = {}
    padding: Padding = Padding()
    ranges: Mapping[str, Range] = {}
    """For the floats of these inputs, in place of their own."""
    edit: Callable[[Arrays, Sizes], None] | None = None
    """Puts chosen values in, last of all."""


def compose(analysis: ModelAnalysis, spec: RequestSpec, seed: str) -> Tensors:
    sizes, arrays = analysis.axes.resolve(spec.resizing), Arrays()
    for name in analysis.ports:
        if name in analysis.kept:
            arrays[name] = to_array(analysis.start[name])
        elif name in analysis.roles:
            turn = int(_unit((), seed) * 4)
            arrays[name] = agreeing(name, analysis.roles, sizes, spec.padding, turn)
        else:
            arrays[name] = _values(analysis, name, sizes, spec.ranges.get(name), f"{seed}\0{name}")
    arrays = {name: np.array(values) for name, values in arrays.items()}
    if spec.padding.side:
        _pad(analysis, arrays, sizes, spec.padding)
    if spec.edit:
        spec.edit(arrays, sizes)
    return {name: typed(analysis, name, values) for name, values in arrays.items()}


def typed(analysis: ModelAnalysis, name: str, values: Array) -> Tensor:
    element = analysis.start[name].type
    if element.kind in ("int", "uint") and values.dtype.kind == "f":
        low, past = element.whole_range
        values = np.clip(np.rint(values), low, past - 1)
    return from_array(values if element is STRING else converted(values, element))


def _pad(analysis: ModelAnalysis, arrays: Arrays, sizes: Sizes, padding: Padding) -> None:
    """Tokens become the padding token. Other values stay, so that a lost mask shows."""
    spans = [sizes.shapes[name] for name in analysis.with_role(*MASKS)]
    spans += [sizes.shapes[analysis.roles[name].of] for name in analysis.with_role("lengths")]
    for name in analysis.free("int", "uint"):
        own, table = analysis.pad_id(name), analysis.table(name, sizes)
        shape = sizes.shapes[name]
        if table and len(shape) == 2 and not sizes.past and (own is not None or shape in spans):
            live = padding.live(shape, 0, 0 if analysis.axes.batch_place(name) == 1 else -1)
            arrays[name][~live] = table.low if own is None else own


def _unit(shape: Shape, seed: str) -> Array:
    return to_array(make(Uniform(0, 1), BY_NAME["float64"], shape, seed))


def _patchy(shape: Shape, seed: str) -> Array:
    """In [0, 1). Pooling would turn plain noise into one grey, whatever its row or channel."""
    if len(shape) < 3:
        return _unit(shape, seed)
    coarse = [min(size, _PATCHES) for size in shape]
    places = [
        np.arange(size) * few // max(size, 1) for size, few in zip(shape, coarse, strict=True)
    ]
    patches: Array = _unit(tuple(coarse), f"{seed}\0patches")[np.ix_(*places)]
    return np.asarray((patches + _unit(shape, seed)) / 2)


def _values(
    analysis: ModelAnalysis, name: str, sizes: Sizes, wanted: Range | None, seed: str
) -> Array:
    shape, element = sizes.shapes[name], analysis.start[name].type
    examples = analysis.examples.get(name, ())
    if not wanted and not is_blank(examples):
        return _like(analysis, name, sizes, seed)
    fill = analysis.fill(name, sizes)
    if name in analysis.ruled or name in analysis.structural or not all(shape):
        return to_array(make(fill, analysis.ports[name].element, shape, seed))
    if known := analysis.known(name):
        words = analysis.goes_to(name, "Tokenizer", "StringSplit")
        return _sentences(known[0], shape, seed) if words else _picked(known, shape, seed)
    if usual := analysis.usual_range(name, sizes):
        low, high = wanted or usual
        values = low + _patchy(shape, seed) * (high - low)
    else:
        values = to_array(make(fill, element, shape, seed))
    return values if wanted else _between_thresholds(analysis, name, values, seed)


def _picked(columns: list[tuple[object, ...]], shape: Shape, seed: str) -> Array:
    draws = _unit(shape, seed).reshape(-1, len(columns))
    picks = [
        [known[int(draw * len(known))] for known, draw in zip(columns, row, strict=True)]
        for row in draws
    ]
    return np.array(picks, object).reshape(shape)


def _sentences(words: tuple[object, ...], shape: Shape, seed: str) -> Array:
    rows = _picked([words], (int(np.prod(shape)), _WORDS), seed)
    lengths = (_WORDS * (1 + 3 * _unit((len(rows),), seed)) / 4).astype(int)
    texts = [" ".join(row[:length]) for row, length in zip(rows, lengths, strict=True)]
    return np.array(texts, object).reshape(shape)


def as_table(values: Array) -> Array:
    """A view with one row for each of the batch."""
    return values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)


def _between_thresholds(analysis: ModelAnalysis, name: str, values: Array, seed: str) -> Array:
    columns = [column for column in analysis.columns.marks if column[0] == name]
    if not columns or values.dtype == object:
        return values
    values = values.astype(np.float64)
    table = as_table(values)
    draws = _unit(table.shape, f"{seed}\0columns")
    for column in columns:
        if column[1] < table.shape[1]:
            lows, highs = np.transpose(analysis.columns.gaps(column))
            at, within = np.divmod(draws[:, column[1]] * len(lows), 1)
            low, high = lows[at.astype(int)], highs[at.astype(int)]
            table[:, column[1]] = low + (high - low) * (0.25 + within / 2)
    return values


def _like(analysis: ModelAnalysis, name: str, sizes: Sizes, seed: str) -> Array:
    """Rows of the user's own, fitted to the shape, and changed enough to differ."""
    shape, element = sizes.shapes[name], analysis.start[name].type
    examples = [example for example in analysis.examples[name] if example.ndim == len(shape)]
    batch = analysis.axes.batch_place(name)
    if batch is not None:
        examples = [row for e in examples for row in np.split(e, e.shape[batch], batch)]
    draws = _unit((shape[batch] if batch is not None else 1, len(shape)), f"{seed}\0rows")
    first, rows = int(_unit((), seed) * len(examples)), []
    for number, shifts in enumerate(draws):
        row = examples[(first + number) % len(examples)]
        for place, size in enumerate(shape):
            # Where an axis is fixed, as for a table's columns, each place has its own meaning.
            slides = (name, place) in analysis.axes.at and len(shape) > 1
            if place != batch and (slides or size != row.shape[place]):
                start = int(shifts[place] * row.shape[place])
                row = row.take(start + np.arange(size), place, mode="wrap")
        rows.append(row)
    values = np.concatenate(rows, batch) if batch is not None else rows[0]
    noise = _patchy(shape, seed) * 2 - 1
    if table := analysis.table(name, sizes):
        others = to_array(make(table, element, shape, f"{seed}\0others"))
        too_few = len(shape) < 2 and len(examples) < 3  # to give a batch distinct rows
        return others if too_few else np.where(noise > 0.5, others, values)
    if (known := analysis.known(name)) and all(shape):
        return np.where(noise > 0, _picked(known, shape, seed), values)
    measures = element.bits <= 16 or analysis.goes_to(name, "Cast", "Scaler")
    if not (element.kind == "float" or (element.kind in ("int", "uint") and measures)):
        return values
    in_columns = len(shape) < 3 and (name, len(shape) - 1) not in analysis.axes.at
    return _moved(values, examples, noise, in_columns or batch == len(shape) - 1)


def _moved(values: Array, examples: list[Array], noise: Array, own_scale: bool) -> Array:
    """By a share of each value, or of the range of all. They stay within that range."""
    wide = values.astype(np.float64)
    seen = np.concatenate([example.astype(np.float64).ravel() for example in examples])
    seen = seen[np.isfinite(seen)]
    if not seen.size or seen.min() == seen.max() or np.abs(seen).max() > 2**53:
        return values
    low, high = seen.min(), seen.max()
    with np.errstate(invalid="ignore"):
        step = _JITTER * noise * (np.abs(wide) if own_scale else high - low)
        moved = wide + np.where((low <= wide + step) & (wide + step <= high), step, -step)
        moved = np.where(wide == np.rint(wide), np.rint(moved), moved)
        return np.where(np.isfinite(wide), np.clip(moved, low, high), wide)
