"""The values to try for one input, from what the graph does with it and from its name."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fixturegen.core.port_names import LENGTHS, POSITIONS, is_mask, marks_padding
from fixturegen.core.signature import Port
from fixturegen.core.tensor import STRING, ElementType
from fixturegen.generate.synthesis.fills import Count, Cycle, Fill, Pick, Shape, Uniform, constant
from fixturegen.generate.synthesis.operands import Site, solve
from fixturegen.generate.synthesis.sizes import Sizes
from fixturegen.model.flow import Flow, Step
from fixturegen.model.uses import Use

# The operand that an index points into, and the axis; None is the `axis` attribute.
_TABLES: dict[tuple[str, int], tuple[int, int | None]] = {
    ("Gather", 1): (0, None),
    ("GatherElements", 1): (0, None),
    ("GatherBlockQuantized", 1): (0, 0),
    ("Scatter", 1): (0, None),
    ("ScatterElements", 1): (0, None),
    ("ArrayFeatureExtractor", 1): (0, -1),
    ("EmbedLayerNormalization", 0): (2, 0),
    ("EmbedLayerNormalization", 1): (4, 0),
    ("NegativeLogLikelihoodLoss", 1): (0, 1),
    ("SoftmaxCrossEntropyLoss", 1): (0, 1),
    ("RotaryEmbedding", 3): (1, 0),
    ("RoiAlign", 2): (0, 0),
}
_POSITIVE_OPERANDS = {
    *(("Div", 1), ("Mod", 1), ("Reciprocal", 0), ("Sqrt", 0), ("Log", 0), ("Pow", 0)),
    *(("Range", 2), ("BatchNormalization", 4), ("QuantizeLinear", 1), ("DequantizeLinear", 1)),
}
_POSITIVE_NAME = re.compile(r"(^|_)(scales?|speed|temperature|std|var|variance|sigma|rate)$")
_CATEGORIES = ("cats_strings", "keys_strings", "pool_strings", "cats_int64s", "keys_int64s")
_NUMERALS = tuple(map(str, range(1, 100)))
_TEXTS = ("hello world", "the quick brown fox", "a good day", "one two three")
_SMALL_OPERAND = 4096
_LONG_LOOP = 10**6


@dataclass(frozen=True)
class Guesses:
    fills: Sequence[Fill]
    """The best first."""
    informed: bool
    """The first comes from the graph or the name, and is no mere default."""


def guess(port: Port, uses: list[Use], flow: Flow, sizes: Sizes) -> Guesses:
    element = port.element
    known: list[Fill] = [*_categories(element, uses, sizes.shapes[port.name])]
    if element is STRING:
        return Guesses([*known, Pick(_NUMERALS), Pick(_TEXTS), constant("1")], bool(known))
    if element.kind == "bool" and any(_endless(use.step, flow) and use.position for use in uses):
        return Guesses([constant(0)], True)
    indices = list(_indices(uses, flow, sizes, sizes.shapes[port.name]))
    known += [*_operands(port, uses, flow, sizes), *_by_name(port, sizes, indices), *indices]
    first, *others = _defaults(port, uses)
    fills = [*known, first, *_output_sizes(port, flow, sizes), *others]
    if (least := _least_safe(element, uses, flow)) is not None:
        safe = [raised for fill in fills if (raised := _at_least(fill, least))]
        fills = [*safe, Uniform(least, least + 4, True)]
    fitting = [fitted for fill in fills if (fitted := _fitted(fill, element))]
    return Guesses(list(dict.fromkeys(fitting)) or [constant(1)], bool(known))


def _defaults(port: Port, uses: list[Use]) -> list[Fill]:
    element = port.element
    if element.kind == "bool":
        return (
            [Uniform(0, 2), constant(1), constant(0)] if port.shape else [constant(1), constant(0)]
        )
    if not element.inexact:
        # Bytes are mostly pixels or quantised values; wider integers, ids and counts.
        first = Uniform(*element.whole_range) if element.bits <= 8 else Uniform(1, 8)
        return [first, Uniform(0, 2), Uniform(1, 3), constant(1), constant(0)]
    positive = (
        any((use.step.op, use.position) in _POSITIVE_OPERANDS and use.direct for use in uses)
        or _POSITIVE_NAME.search(port.name.lower())
        or element.name == "float8_e8m0fnu"
    )
    first = Uniform(0.5, 1) if positive else Uniform(-1, 1)
    return [first, Uniform(0.0625, 1), Uniform(1, 2), constant(1), constant(0), Uniform(0, 255)]


def _output_sizes(port: Port, flow: Flow, sizes: Sizes) -> Iterator[Fill]:
    """A few integers that the graph computes with may still be the size of its output."""
    shape, result = (
        sizes.shapes[port.name],
        _shape_of(next(iter(flow.outputs), ""), flow, sizes) or (),
    )
    count = math.prod(shape)
    if port.type in ("int32", "int64") and len(shape) < 2 and 0 < count <= len(result):
        yield from (Cycle(result[:count]), Cycle(result[-count:]))


def categories(element: ElementType, uses: list[Use]) -> list[tuple[object, ...]]:
    """The values that each encoder knows, as any other encodes to nothing."""
    found: list[tuple[object, ...]] = []
    for use in uses:
        for key in _CATEGORIES:
            if key in use.step.attributes and key.endswith("strings") == (element is STRING):
                listed = use.step.attributes[key]
                texts = [text.decode("utf-8", "replace") for text in listed.strings]
                found.append(tuple(texts or listed.ints))
    return [values for values in found if values]


def _categories(element: ElementType, uses: list[Use], shape: Shape) -> Iterator[Fill]:
    found = categories(element, uses)
    if len(found) > 1 and shape[-1:] == (len(found),):  # one encoder for each column
        rows = range(max(map(len, found)))
        yield Cycle(tuple(values[row % len(values)] for row in rows for values in found))
    yield from map(Pick, found[:2])


def _shape_of(name: str, flow: Flow, sizes: Sizes) -> Shape | None:
    if name in sizes.shapes:
        return sizes.shapes[name]
    dims = flow.shape(name)
    found = [sizes.symbols.get(dim) if isinstance(dim, str) else dim for dim in dims or ()]
    return None if dims is None or None in found else tuple(size or 0 for size in found)


def _operands(port: Port, uses: list[Use], flow: Flow, sizes: Sizes) -> Iterator[Fill]:
    count = math.prod(sizes.shapes[port.name])
    for use in uses:
        if use.offset == 0 and (use.direct or count == 1) and 0 < count <= _SMALL_OPERAND:
            site = Site(use.step, count, lambda name: _shape_of(name, flow, sizes))
            yield from map(Cycle, solve(site, use.position))


def _indices(uses: list[Use], flow: Flow, sizes: Sizes, shape: Shape) -> Iterator[Fill]:
    """Values that stay inside every table that they are looked up in."""
    low, high = 0, math.inf
    for use in uses:
        step, key = use.step, (use.step.op, use.position)
        position, axis = _TABLES.get(key, (0, None))
        name = step.operand(position)
        table = _shape_of(name, flow, sizes) or flow.shape(name) or ()
        axis = step.integer("axis", 0) if axis is None else axis
        rows = table[axis] if -len(table) <= axis < len(table) else None
        if key in (("GatherND", 1), ("ScatterND", 1)) and shape:
            indexed = table[step.integer("batch_dims", 0) :][: shape[-1]]
            rows = min((size for size in indexed if isinstance(size, int)), default=None)
            axis = -2
        elif key == ("MaxUnpool", 1) and 0 < math.prod(shape) <= _SMALL_OPERAND:
            yield Cycle(tuple(range(math.prod(shape))))
            continue
        elif key not in _TABLES:
            continue
        if not isinstance(rows, int) or rows < 1 or use.offset is None:
            continue
        # Which of two writes to one place wins is undefined, so these indices must differ.
        if step.op.startswith("Scatter") and use.direct and -len(shape) <= axis < len(shape):
            yield Count(0, rows, axis)
        low, high = max(low, -int(use.offset)), min(high, rows - int(use.offset))
    if low < high < math.inf:
        yield Uniform(low, high, whole=True)


def index_range(port: Port, uses: list[Use], flow: Flow, sizes: Sizes) -> Uniform | None:
    """The indices that the input may hold, if it holds indices that may repeat."""
    first = next(_indices(uses, flow, sizes, sizes.shapes[port.name]), None)
    fitted = first and _fitted(first, port.element)
    return fitted if isinstance(fitted, Uniform) else None


def _by_name(port: Port, sizes: Sizes, indices: list[Fill]) -> Iterator[Fill]:
    name, element = port.name.lower(), port.element
    bound = min((int(r.high) for r in indices if isinstance(r, Uniform)), default=2**31)
    if is_mask(name) and not (element.inexact and len(sizes.shapes[port.name]) > 2):
        yield constant(0 if marks_padding(name) else 1)
    elif name in ("sr", "sample_rate", "sampling_rate"):
        yield constant(16000)
    elif element.kind not in ("int", "uint"):
        return
    elif POSITIONS.search(name) and bound > 0:
        yield Count(sizes.past, bound)
    elif LENGTHS.search(name):
        yield from map(constant, _lengths(port.name, sizes))


def _lengths(name: str, sizes: Sizes) -> list[int]:
    """The lengths of the input that `name` is most likely about."""
    stem = LENGTHS.sub("", name.lower())
    if "past" in stem:
        return [sizes.past]
    others = [other for other, shape in sizes.shapes.items() if other != name and len(shape) > 1]
    if not others:
        return []
    described = next((other for other in others if other.lower().startswith(stem)), others[0])
    axes = sorted(sizes.shapes[described][1:], key=lambda size: size not in sizes.symbols.values())
    return [size + sizes.past * ("total" in stem) for size in axes[:2]]


def _endless(step: Step, flow: Flow) -> bool:
    """Whether this is a Loop that only its condition can end."""
    trips = step.operand(0)
    return step.op == "Loop" and (not trips or (flow.scalar(trips, {}) or 0) > _LONG_LOOP)


def _least_safe(element: ElementType, uses: list[Use], flow: Flow) -> int | None:
    """A bound below which a run might kill the process, or never end."""
    if element.kind == "bool":
        return None
    bounds = [
        max(1 - int(use.offset or 0), 1)
        for use in uses
        if (use.step.op, use.position) in (("Div", 1), ("Mod", 1)) and not element.inexact
    ]
    # A loop that steps or multiplies towards a limit needs positive numbers to get there.
    if any(flow.is_nested(use.step) for use in uses):
        bounds += [1 for step in flow.steps if _endless(step, flow)]
    return max(bounds, default=None)


def _at_least(fill: Fill, least: int) -> Fill | None:
    if isinstance(fill, Uniform):
        low = max(fill.low, least)
        return Uniform(low, fill.high, fill.whole) if low < fill.high else None
    if isinstance(fill, Count):
        return None
    return fill if min(fill.values) >= least else None


def _fitted(fill: Fill, element: ElementType) -> Fill | None:
    """The fill, kept to numbers that the type can hold."""
    if isinstance(fill, Count) or (element.inexact and not isinstance(fill, Uniform)):
        return fill
    # Past 256, a narrow float skips whole numbers, and might round an index up.
    floats = (-(2**24), 2**24) if element.bits >= 32 else (-256, 256)
    least, past = floats if element.inexact else element.whole_range
    if isinstance(fill, Uniform):
        low, high = max(fill.low, least), min(fill.high, past)
        return Uniform(low, high, fill.whole) if low < high else None
    return fill if all(least <= value < past for value in fill.values) else None
