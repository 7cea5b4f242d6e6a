"""What a suite probes by the sizes of its requests: batches, lengths, padding and caches."""

import math
from collections.abc import Iterable, Iterator

from msgspec import Struct

from fixturegen.core.wording import all_quoted
from fixturegen.generate.suite.axes import Axis
from fixturegen.generate.suite.baseline import Baseline
from fixturegen.generate.suite.compose import RequestSpec
from fixturegen.generate.suite.roles import MASKS, Padding, padding_trait

HANDFUL = 5
_LONG = (131, 136, 72, 40, 17)  # the first that runs; some models need a multiple of 8
_LARGE_ROW = 50_000


class Scenario(Struct, frozen=True):
    name: str
    purpose: str
    specs: list[RequestSpec]
    """The first that the model takes becomes the case."""
    traits: dict[str, str] = {}
    extreme: bool = False
    """Its values go beyond real ones, so they must not make a healthy float16 server overflow."""


def by_size(baseline: Baseline) -> Iterator[Scenario]:
    for scenarios in (_batches, _lengths, _unequal, _sides, _caches, _padded):
        yield from scenarios(baseline)


def _batches(baseline: Baseline) -> Iterator[Scenario]:
    if not baseline.batch:
        return
    traits = {"a batch of one": "Check that the server keeps the batch axis of a single row"}
    purpose = "This case has a batch of one row."
    yield Scenario("batch_of_one", purpose, [RequestSpec(baseline.sized(1))], traits)
    shapes = baseline.analysis.axes.resolve(baseline.sized(1)).shapes.values()
    large = any(math.prod(shape) > _LARGE_ROW for shape in shapes)
    most = baseline.most_rows or HANDFUL
    counts = [rows for rows in (HANDFUL, 3, 2) if rows <= most and not (large and rows > 3)]
    yield Scenario(
        "several_rows",
        "This case has a handful of distinct rows, each of which must get its own result.",
        [RequestSpec(sizes) for rows in counts for sizes in baseline.batched(rows)],
        {"a larger batch": "Check the server's batch limit, and how it splits and joins rows"},
    )


def _lengths(baseline: Baseline) -> Iterator[Scenario]:
    if not (axes := baseline.analysis.axes.free("sequence", "samples")):
        return
    names = all_quoted(
        dict.fromkeys(name for axis in axes for name in baseline.analysis.axes.inputs_with(axis))
    )
    now = max(map(baseline.size, axes))

    def specs(rows: int | None, sizes: Iterable[int]) -> list[RequestSpec]:
        return [RequestSpec(baseline.sized(rows, dict.fromkeys(axes, size))) for size in sizes]

    shorter = [
        size for size in dict.fromkeys((1, 2, 3, 4, now // 2, now * 7 // 8)) if 0 < size < now
    ]
    traits = {"a short input": "Check whether the server pads or squeezes a short axis"}
    yield Scenario(
        "short", f"This case is as short as {names} can be.", specs(None, shorter), traits
    )
    longer = [size for size in (*_LONG, now * 2, now * 9 // 8) if size > now]
    if now * 2 < _LONG[0]:
        longer.sort(reverse=True)
        longer[:2] = _LONG[:2]
    traits = {
        "a long input": "Check whether the server cuts inputs, or has buffers of a fixed size"
    }
    yield Scenario(
        "long", f"This case has a long {names}.", specs(1, longer) + specs(None, longer), traits
    )


def _unequal(baseline: Baseline) -> Iterator[Scenario]:
    """Such as a source and its translation, or queries and documents."""
    free = baseline.analysis.axes.free
    for kind, axes in (("lengths", free("sequence", "samples")), ("batches", baseline.batch)):
        if len(axes) > 1:
            sizes = {axis: baseline.size(axis) + 3 * number for number, axis in enumerate(axes)}
            purpose = "This case gives each free axis a size of its own."
            traits = {f"unequal {kind}": "Check whether the server pads all inputs to one size"}
            yield Scenario(
                f"unequal_{kind}", purpose, [RequestSpec(baseline.sized(None, sizes))], traits
            )


def _sides(baseline: Baseline) -> Iterator[Scenario]:
    if not (sides := baseline.analysis.axes.free("side")):
        return
    advice = "Check whether the server resizes pictures, or swaps their height and width"

    def stretched(*chosen: Axis) -> Iterator[RequestSpec]:
        for more in (64, 32, 96, 28, 56):
            yield RequestSpec(
                baseline.sized(1, {axis: baseline.size(axis) + more for axis in chosen})
            )

    traits = {"another picture size": advice}
    yield Scenario("wide", "This case is wider than it is high.", [*stretched(sides[-1])], traits)
    if len(sides) > 1:
        yield Scenario(
            "tall", "This case is higher than it is wide.", [*stretched(sides[0])], traits
        )
    smaller = [size for size in (8, 16, 32, 64) if size < min(map(baseline.size, sides))]
    specs = [RequestSpec(baseline.sized(None, dict.fromkeys(sides, size))) for size in smaller]
    purpose = "This case has other sides than the rest."
    yield Scenario("resized", purpose, [*specs, *stretched(*sides)], traits)


def _caches(baseline: Baseline) -> Iterator[Scenario]:
    if not baseline.past:
        return
    empty = dict.fromkeys(baseline.past, 0)
    yield Scenario(
        "empty_cache",
        "This case is a first step: its cache has no entries.",
        [RequestSpec(baseline.sized(None, empty))],
        {"an empty cache": "Check that the server takes tensors with no elements"},
    )
    one_token = dict.fromkeys(baseline.analysis.axes.free("sequence"), 1)
    yield Scenario(
        "long_cache",
        "This case is a late step: one new token after a long cache.",
        [
            RequestSpec(baseline.sized(1, one_token, dict.fromkeys(baseline.past, size)))
            for size in _LONG[2:]
        ],
        {"a long cache": "Check whether the server cuts the cache or the mask"},
    )


def _padded(baseline: Baseline) -> Iterator[Scenario]:
    analysis = baseline.analysis
    masks, lengths = analysis.with_role(*MASKS), analysis.with_role("lengths")
    tokens = [name for name in analysis.free("int", "uint") if analysis.pad_id(name) is not None]
    if not (markers := masks + lengths or tokens):
        return
    traits = padding_trait(markers)
    purpose = "This case pads its rows on the {} to unequal lengths."
    first_step = dict.fromkeys(baseline.past, 0)
    specs = [RequestSpec(baseline.sized(rows, first_step), Padding("right")) for rows in (3, 1)]
    yield Scenario("right_padded", purpose.format("right"), specs, traits)
    if masks and not lengths:
        sizes = [*baseline.batched(3)[:2], baseline.sized(1)]
        specs = [RequestSpec(each, Padding("left")) for each in sizes]
        yield Scenario("left_padded", purpose.format("left"), specs, traits)
