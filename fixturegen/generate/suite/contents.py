"""What a suite probes by the values in its requests: ranges, indices and decisions."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from fixturegen.core.tensor import Tensors
from fixturegen.core.wording import all_quoted
from fixturegen.generate.suite import ranges
from fixturegen.generate.suite.analysis import ModelAnalysis
from fixturegen.generate.suite.compose import Arrays, RequestSpec
from fixturegen.generate.suite.roles import MASKS, ORDERINGS, Padding, padding_trait
from fixturegen.generate.suite.scenarios import HANDFUL, Scenario, Setting
from fixturegen.generate.suite.tabular import by_column
from fixturegen.generate.synthesis.fills import Uniform
from fixturegen.generate.synthesis.sizes import Sizes, is_cache
from fixturegen.tensors.arrays import to_array

SAME_SHAPE = "This case has the shapes of another, and other values, so each needs its own reply."
_PICTURE = re.compile(r"(^|_)(image|img|pixel|photo|picture)s?(_values|_?\d*)$", re.I)
_PAST_16_BITS = 70_001
_PAST_15_BITS = 40_001  # float16 still holds it


def by_content(setting: Setting) -> Iterator[Scenario]:
    for scenarios in (_ranges, _quantities, _indices, _decisions, by_column):
        yield from scenarios(setting)


def stretchable(subject: ModelAnalysis) -> dict[str, ranges.Range]:
    """The float inputs that take any number, with their usual ranges."""
    found, sizes = {}, subject.axes.resolve({})
    for name in subject.free("float"):
        if own := subject.usual_range(name, sizes):
            if name in subject.examples:
                seen = np.nan_to_num(to_array(subject.start[name]).astype("f8"), posinf=0, neginf=0)
                own = (seen.min(), seen.max()) if seen.min() < seen.max() else own
            found[name] = own
    return found


def same_shape(setting: Setting, name: str) -> Scenario:
    """Exact zeros, as in sparse features, show a buffer that is not cleared between requests."""
    subject = setting.subject
    usual = stretchable(subject).items()
    sparse = [n for n, (low, _) in usual if low < 0.1 and n not in subject.examples]

    def put(arrays: Arrays, sizes: Sizes) -> None:
        for key in sparse:
            arrays[key].reshape(-1)[3::7] = 0

    scenes = [RequestSpec(setting.sized(), edit=put)] if name == "other_values" else []
    return Scenario(name, SAME_SHAPE, [*scenes, RequestSpec(setting.sized())])


def first_input_kept(setting: Setting, earlier: Tensors) -> Scenario:
    first, *others = earlier

    def put(arrays: Arrays, sizes: Sizes) -> None:
        arrays[first] = to_array(earlier[first])

    subject = setting.subject
    telling = [] if setting.past else subject.with_role(*MASKS, "lengths")
    padding = Padding("right" if telling else "")
    scenes = (
        [RequestSpec(setting.sized(), padding, edit=put)]
        if others and first not in subject.roles
        else []
    )
    purpose = f'This case has the "{first}" of another, and differs in the other inputs.'
    return Scenario("first_input_kept", purpose, scenes, padding_trait(telling))


def _ranges(setting: Setting) -> Iterator[Scenario]:
    subject = setting.subject
    tabled = {name for name, _ in subject.columns.marks}
    usual = {name: own for name, own in stretchable(subject).items() if name not in tabled}
    traits = {"extreme values": "Check whether the server clips, scales or narrows its inputs"}
    growing = [name for name, own in usual.items() if _may_grow(subject, name, own)]

    def grow(gain: int, arrays: Arrays, sizes: Sizes) -> None:
        arrays |= {name: arrays[name] * gain for name in growing}

    # Scores that saturate are ties, which each engine ranks in its own way.
    growing = [] if subject.ranks else growing
    if growing:
        gains = (16, 4, 2) if subject.examples.keys() & growing else (128, 16, 4, 2)
        scenes = [RequestSpec(setting.sized(), edit=partial(grow, gain)) for gain in gains]
        purpose = "This case has values well beyond the usual range."
        yield Scenario("large_values", purpose, scenes, traits, extreme=True)
    pictures = [name for name in growing if _is_picture(subject, name)]
    if pictures and not subject.examples.keys() & pictures:
        scene = RequestSpec(setting.sized(1), ranges=dict.fromkeys(pictures, (0, 255)))
        advice = "Check whether the server overflows, or clips its inputs"
        purpose = "This case has pixels from 0 to 255."
        yield Scenario("bright_pixels", purpose, [scene], {"pixels up to 255": advice})
    cut = {
        name: around
        for name in usual
        if (around := ranges.around_thresholds(subject.flow, subject.uses[name]))
    }
    if cut:
        purpose = (
            f"This case has values on both sides of the model's thresholds for {all_quoted(cut)}."
        )
        scenes = [RequestSpec(setting.sized(rows), ranges=cut) for rows in (HANDFUL, None)]
        yield Scenario("around_thresholds", purpose, scenes, traits)


def _is_picture(subject: ModelAnalysis, name: str) -> bool:
    """Grey or in colour, with its channels first or last, or else flat and named as one."""
    shape = subject.start[name].shape
    if _PICTURE.search(name) and subject.start[name].size >= 64:
        return True
    if len(shape) not in (3, 4) or is_cache(subject.ports[name]):
        return False
    channels = (1, 3, 4) if len(shape) == 4 else (3,)
    first, middle, last = shape[-3:]
    return middle > 1 and ((first in channels and last > 1) or (last in channels and first > 4))


def _may_grow(subject: ModelAnalysis, name: str, own: ranges.Range) -> bool:
    """Pixels end at 255, and a state comes from the model itself."""
    return name not in subject.carry.values() and not (own[0] >= 0 and 200 < own[1] <= 255)


def _quantities(setting: Setting) -> Iterator[Scenario]:
    """Integers that the model computes with, such as counts and cents."""
    subject, sizes = setting.subject, setting.subject.axes.resolve({})
    names = [
        name
        for name in subject.free("int", "uint")
        if subject.start[name].type.bits > 16 and subject.goes_to(name, "Cast", "Scaler")
        if not (subject.table(name, sizes) or subject.known(name) or name in subject.examples)
        if not subject.goes_to(name, "Gather", "GatherND", "GatherElements", "Equal", "OneHot")
    ]

    def put(sign: int, halved: bool, arrays: Arrays, sizes: Sizes) -> None:
        for name in names:
            signs = [1, sign if subject.start[name].type.kind == "int" else 1]
            large = arrays[name] + _PAST_15_BITS if halved else arrays[name] * _PAST_16_BITS
            arrays[name] = large * np.resize(signs, arrays[name].shape)

    ways = product((False, True), (-1, 1)) if names else ()
    scenes = [
        RequestSpec(setting.sized(), edit=partial(put, sign, halved)) for halved, sign in ways
    ]
    traits = {"large integers": "Check whether the server narrows integers, or drops their sign"}
    purpose = f"This case has integers beyond 16 bits in {all_quoted(names)}."
    yield Scenario("large_integers", purpose, scenes, traits, extreme=True)


def _indices(setting: Setting) -> Iterator[Scenario]:
    subject, sizes = setting.subject, setting.subject.axes.resolve(setting.sized())
    whole = subject.free("int", "uint")
    hashed = [
        n for n in whole if any((u.step.op, u.position) == ("Mod", 0) for u in subject.uses[n])
    ]
    names = [
        n for n in subject.free("int", "uint", "float") if n in hashed or subject.table(n, sizes)
    ]

    def put(arrays: Arrays, sizes: Sizes, first: int) -> None:
        for name in names:
            # Past 32 bits, some sound engines compute with other numbers.
            most = min(subject.start[name].type.whole_range[1], 2**31) if name in hashed else 0
            table = subject.table(name, sizes) or Uniform(0, most)
            ends = np.roll(np.array([int(table.high) - 1, int(table.low)]), first)
            arrays[name].reshape(-1)[:2] = ends[: arrays[name].size]

    traits = {
        "extreme indices": "Check whether the server narrows integers, or treats 0 as padding"
    }
    purpose = f"This case has the last and the first index that {all_quoted(names)} may hold."
    scenes = [RequestSpec(setting.sized(rows), edit=partial(put, first=0)) for rows in (2, None)]
    if names:
        yield Scenario("table_ends", purpose, scenes, traits)
    if any(np.prod(subject.axes.resolve(setting.sized(2)).shapes[name]) == 1 for name in names):
        scenes = [RequestSpec(setting.sized(), edit=partial(put, first=1))]
        yield Scenario(
            "table_start", f"This case has the first index of {all_quoted(names)}.", scenes
        )


def _decisions(setting: Setting) -> Iterator[Scenario]:
    subject, deciding = setting.subject, ranges.deciding(setting.subject.flow)
    usual, lengths = stretchable(subject), subject.axes.free("samples", "sequence")
    for name in subject.free("bool", "int", "uint", "float"):
        start, label = subject.start[name], re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40]
        if name not in deciding and not (start.type.kind == "bool" and start.size == 1):
            continue
        traits = {f'another "{name}"': f'Check that the server hands "{name}" to the model'}
        for side, value in _sides(subject, name).items():
            # A sample rate, for one, may go with a window of another length.
            others = [{a: setting.size(a) * n // 2 for a in lengths} for n in (1, 4) if lengths]
            edit = partial(_fill, name, value)
            scenes = [RequestSpec(setting.sized(None, other), edit=edit) for other in ({}, *others)]
            purpose = f'This case sets "{name}" to {value}, which decides what the model does.'
            yield Scenario(f"{label or 'input'}_{side}", purpose, scenes, traits)
        if name in usual and start.size > 1:
            span = 4 * max(map(abs, usual[name]))
            for side, within in (("high", (span / 2, span)), ("low", (-span, -span / 2))):
                purpose = f'This case has only {side} values in "{name}", on which an If depends.'
                scenes = [RequestSpec(setting.sized(), ranges={name: within})]
                yield Scenario(f"{label or 'input'}_{side}", purpose, scenes, traits)


def _sides(subject: ModelAnalysis, name: str) -> dict[str, float]:
    """Values on both sides of each test of a flag or a number, by a word for them."""
    flow, uses, start = subject.flow, subject.uses[name], subject.start[name]
    if start.type.kind == "bool":
        return {"true": True, "false": False}
    if start.size > 1:
        return {}
    values = []
    for mark in ranges.compared_with(flow, uses, "Equal"):
        values += [mark, mark // 2 if mark > 2 else mark + 1]
    for mark in ranges.compared_with(flow, uses, *ORDERINGS):
        step = max(abs(mark) / 2, 0.5) if start.type.inexact else 1
        values += [mark - step, mark + step]
    numbers = [value if start.type.inexact else int(value) for value in values or (0, 1)]
    return {re.sub(r"\W", "_", str(n).replace("-", "minus_")): n for n in numbers[:8]}


def _fill(name: str, value: float, arrays: Arrays, sizes: Sizes) -> None:
    arrays[name] = np.full(arrays[name].shape, value)


def further(setting: Setting) -> Iterator[Scenario]:
    """For a suite that is still weak: other scales, and more draws."""
    names = list(stretchable(setting.subject))
    purpose = "This case shows an effect that the others leave hidden."
    tried = [(0, 1), (0, 255), (160, 255), (-100, 100), (1, 4), (-4, -1), (0, 1e4), (-1e4, 0)]
    tried += [(0, 1e-3), (0, 1e7)]
    for number, within in enumerate([None, None, *tried, None, None]):
        scales = dict.fromkeys(names, within) if within else {}
        scenes = [RequestSpec(sizes, ranges=scales) for sizes in (setting.sized(HANDFUL), {})]
        if names or not within:
            yield Scenario(f"more_values_{number}", purpose, scenes, extreme=bool(within))
    if setting.subject.axes.resolve({}) != setting.subject.axes.resolve(setting.usual):
        for number, within in enumerate([None, *tried[:3]]):
            scales = dict.fromkeys(names, within) if within else {}
            yield Scenario(f"full_size_{number}", purpose, [RequestSpec(ranges=scales)])
