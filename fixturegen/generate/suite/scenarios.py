"""What a suite probes by the sizes of its requests: batches, lengths, padding and caches."""

import math
from collections.abc import Iterable, Iterator

from msgspec import Struct

from fixturegen.core.wording import all_quoted
from fixturegen.generate.suite.analysis import ModelAnalysis
from fixturegen.generate.suite.axes import Axis, Resizing
from fixturegen.generate.suite.compose import RequestSpec
from fixturegen.generate.suite.roles import MASKS, Padding, padding_trait

HANDFUL = 5
_LONG = (131, 136, 72, 40, 17)  # the first that runs; some models need a multiple of 8
_LARGE_ROW = 50_000


class Scenario(Struct, frozen=True):
    name: str
    purpose: str
    scenes: list[RequestSpec]
    """The first that the model takes becomes the case."""
    traits: dict[str, str] = {}
    extreme: bool = False
    """Its values go beyond real ones, so they must not make a healthy float16 server overflow."""


def usual_sizes(subject: ModelAnalysis, bulky: bool) -> Iterator[Resizing]:
    """For the cases that probe something else, the smallest first.

    A `bulky` model, such as one that scores every word at every position, gets few tokens.
    """
    axes, real = subject.axes, subject.examples
    usual = {axis: min(axis.size or 2, 2) for axis in axes.free("batch")}
    usual |= {axis: min(max(axis.size, 8), 16) for axis in axes.free("sequence")}
    usual |= dict.fromkeys(axes.free("past"), 3)
    if bulky and not axes.free("side"):
        yield usual | dict.fromkeys(axes.free("sequence"), 3)
    # A real picture or recording keeps its size, as a model may find nothing in a corner of it.
    sides, waves = (
        [axis for axis in axes.free(kind) if real.keys().isdisjoint(_users(subject, axis))]
        for kind in ("side", "samples")
    )
    for side, samples in ((32, 512), (64, 4096), (128, 16000)):
        smaller = {axis: min(axis.size, side) for axis in sides}
        yield usual | smaller | {axis: min(axis.size, samples) for axis in waves}
    yield usual
    yield {}


def _users(subject: ModelAnalysis, axis: Axis) -> list[str]:
    return [name for (name, _), other in subject.axes.at.items() if other == axis]


class Setting:
    """The usual sizes, and scenes that differ from them."""

    def __init__(self, subject: ModelAnalysis, usual: Resizing, most_rows: int | None) -> None:
        self.subject, self.usual, self.most_rows = subject, usual, most_rows
        self.batch, self.past = subject.axes.free("batch"), subject.axes.free("past")

    def size(self, axis: Axis) -> int:
        return self.usual.get(axis, axis.size)

    def sized(self, rows: int | None = None, *changes: Resizing) -> Resizing:
        sizes = dict(self.usual)
        if rows:
            sizes |= dict.fromkeys(self.batch, min(rows, self.most_rows or rows))
        for change in changes:
            sizes |= change
        return sizes

    def batched(self, rows: int, *changes: Resizing) -> list[Resizing]:
        """Some decoders take several rows only with no cache, or with one new token."""
        others: list[Resizing] = [{}]
        if self.past:
            others += [dict.fromkeys(self.subject.axes.free("sequence"), 1)]
            others += [dict.fromkeys(self.past, 0)]
        return [self.sized(rows, other, *changes) for other in others]


def by_size(setting: Setting) -> Iterator[Scenario]:
    for scenarios in (_batches, _lengths, _unequal, _sides, _caches, _padded):
        yield from scenarios(setting)


def _batches(setting: Setting) -> Iterator[Scenario]:
    if not setting.batch:
        return
    traits = {"a batch of one": "Check that the server keeps the batch axis of a single row"}
    purpose = "This case has a batch of one row."
    yield Scenario("batch_of_one", purpose, [RequestSpec(setting.sized(1))], traits)
    shapes = setting.subject.axes.resolve(setting.sized(1)).shapes.values()
    large = any(math.prod(shape) > _LARGE_ROW for shape in shapes)
    most = setting.most_rows or HANDFUL
    counts = [rows for rows in (HANDFUL, 3, 2) if rows <= most and not (large and rows > 3)]
    yield Scenario(
        "several_rows",
        "This case has a handful of distinct rows, each of which must get its own result.",
        [RequestSpec(sizes) for rows in counts for sizes in setting.batched(rows)],
        {"a larger batch": "Check the server's batch limit, and how it splits and joins rows"},
    )


def _lengths(setting: Setting) -> Iterator[Scenario]:
    if not (axes := setting.subject.axes.free("sequence", "samples")):
        return
    names = all_quoted(
        dict.fromkeys(name for axis in axes for name in _users(setting.subject, axis))
    )
    now = max(map(setting.size, axes))

    def scenes(rows: int | None, sizes: Iterable[int]) -> list[RequestSpec]:
        return [RequestSpec(setting.sized(rows, dict.fromkeys(axes, size))) for size in sizes]

    shorter = [
        size for size in dict.fromkeys((1, 2, 3, 4, now // 2, now * 7 // 8)) if 0 < size < now
    ]
    traits = {"a short input": "Check whether the server pads or squeezes a short axis"}
    yield Scenario(
        "short", f"This case is as short as {names} can be.", scenes(None, shorter), traits
    )
    longer = [size for size in (*_LONG, now * 2, now * 9 // 8) if size > now]
    if now * 2 < _LONG[0]:
        longer.sort(reverse=True)
        longer[:2] = _LONG[:2]
    traits = {
        "a long input": "Check whether the server cuts inputs, or has buffers of a fixed size"
    }
    yield Scenario(
        "long", f"This case has a long {names}.", scenes(1, longer) + scenes(None, longer), traits
    )


def _unequal(setting: Setting) -> Iterator[Scenario]:
    """Such as a source and its translation, or queries and documents."""
    free = setting.subject.axes.free
    for kind, axes in (("lengths", free("sequence", "samples")), ("batches", setting.batch)):
        if len(axes) > 1:
            sizes = {axis: setting.size(axis) + 3 * number for number, axis in enumerate(axes)}
            purpose = "This case gives each free axis a size of its own."
            traits = {f"unequal {kind}": "Check whether the server pads all inputs to one size"}
            yield Scenario(
                f"unequal_{kind}", purpose, [RequestSpec(setting.sized(None, sizes))], traits
            )


def _sides(setting: Setting) -> Iterator[Scenario]:
    if not (sides := setting.subject.axes.free("side")):
        return
    advice = "Check whether the server resizes pictures, or swaps their height and width"

    def stretched(*chosen: Axis) -> Iterator[RequestSpec]:
        for more in (64, 32, 96, 28, 56):
            yield RequestSpec(
                setting.sized(1, {axis: setting.size(axis) + more for axis in chosen})
            )

    traits = {"another picture size": advice}
    yield Scenario("wide", "This case is wider than it is high.", [*stretched(sides[-1])], traits)
    if len(sides) > 1:
        yield Scenario(
            "tall", "This case is higher than it is wide.", [*stretched(sides[0])], traits
        )
    smaller = [size for size in (8, 16, 32, 64) if size < min(map(setting.size, sides))]
    scenes = [RequestSpec(setting.sized(None, dict.fromkeys(sides, size))) for size in smaller]
    purpose = "This case has other sides than the rest."
    yield Scenario("resized", purpose, [*scenes, *stretched(*sides)], traits)


def _caches(setting: Setting) -> Iterator[Scenario]:
    if not setting.past:
        return
    empty = dict.fromkeys(setting.past, 0)
    yield Scenario(
        "empty_cache",
        "This case is a first step: its cache has no entries.",
        [RequestSpec(setting.sized(None, empty))],
        {"an empty cache": "Check that the server takes tensors with no elements"},
    )
    one_token = dict.fromkeys(setting.subject.axes.free("sequence"), 1)
    yield Scenario(
        "long_cache",
        "This case is a late step: one new token after a long cache.",
        [
            RequestSpec(setting.sized(1, one_token, dict.fromkeys(setting.past, size)))
            for size in _LONG[2:]
        ],
        {"a long cache": "Check whether the server cuts the cache or the mask"},
    )


def _padded(setting: Setting) -> Iterator[Scenario]:
    subject = setting.subject
    masks, lengths = subject.with_role(*MASKS), subject.with_role("lengths")
    tokens = [name for name in subject.free("int", "uint") if subject.pad_id(name) is not None]
    if not (telling := masks + lengths or tokens):
        return
    traits = padding_trait(telling)
    purpose = "This case pads its rows on the {} to unequal lengths."
    first_step = dict.fromkeys(setting.past, 0)
    scenes = [RequestSpec(setting.sized(rows, first_step), Padding("right")) for rows in (3, 1)]
    yield Scenario("right_padded", purpose.format("right"), scenes, traits)
    if masks and not lengths:
        sizes = [*setting.batched(3)[:2], setting.sized(1)]
        scenes = [RequestSpec(each, Padding("left")) for each in sizes]
        yield Scenario("left_padded", purpose.format("left"), scenes, traits)
