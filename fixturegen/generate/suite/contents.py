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
from fixturegen.generate.suite.baseline import Baseline
from fixturegen.generate.suite.compose import Arrays, RequestSpec
from fixturegen.generate.suite.roles import MASKS, ORDERINGS, Padding, padding_trait
from fixturegen.generate.suite.scenarios import HANDFUL, Scenario
from fixturegen.generate.suite.tabular import by_column
from fixturegen.generate.synthesis.fills import Uniform
from fixturegen.generate.synthesis.sizes import Sizes, is_cache
from fixturegen.tensors.arrays import to_array

SAME_SHAPE = "This case has the shapes of another, and other values, so each needs its own reply."
_PICTURE = re.compile(r"(^|_)(image|img|pixel|photo|picture)s?(_values|_?\d*)$", re.I)
_PAST_16_BITS = 70_001
_PAST_15_BITS = 40_001  # float16 still holds it


def by_content(baseline: Baseline) -> Iterator[Scenario]:
    for scenarios in (_ranges, _quantities, _indices, _decisions, by_column):
        yield from scenarios(baseline)


def same_shape(baseline: Baseline, name: str) -> Scenario:
    """Exact zeros, as in sparse features, show a buffer that is not cleared between requests."""
    analysis = baseline.analysis
    usual = analysis.float_ranges().items()
    sparse = [n for n, (low, _) in usual if low < 0.1 and n not in analysis.examples]

    def put(arrays: Arrays, sizes: Sizes) -> None:
        for key in sparse:
            arrays[key].reshape(-1)[3::7] = 0

    specs = [RequestSpec(baseline.sized(), edit=put)] if name == "other_values" else []
    return Scenario(name, SAME_SHAPE, [*specs, RequestSpec(baseline.sized())])


def first_input_kept(baseline: Baseline, earlier: Tensors) -> Scenario:
    first, *others = earlier

    def put(arrays: Arrays, sizes: Sizes) -> None:
        arrays[first] = to_array(earlier[first])

    analysis = baseline.analysis
    markers = [] if baseline.past else analysis.with_role(*MASKS, "lengths")
    padding = Padding("right" if markers else "")
    specs = (
        [RequestSpec(baseline.sized(), padding, edit=put)]
        if others and first not in analysis.roles
        else []
    )
    purpose = f'This case has the "{first}" of another, and differs in the other inputs.'
    return Scenario("first_input_kept", purpose, specs, padding_trait(markers))


def _ranges(baseline: Baseline) -> Iterator[Scenario]:
    analysis = baseline.analysis
    tabled = {name for name, _ in analysis.columns.marks}
    usual = {name: own for name, own in analysis.float_ranges().items() if name not in tabled}
    traits = {"extreme values": "Check whether the server clips, scales or narrows its inputs"}
    growing = [name for name, own in usual.items() if _may_grow(analysis, name, own)]

    def grow(gain: int, arrays: Arrays, sizes: Sizes) -> None:
        arrays |= {name: arrays[name] * gain for name in growing}

    # Scores that saturate are ties, which each engine ranks in its own way.
    growing = [] if analysis.ranks else growing
    if growing:
        gains = (16, 4, 2) if analysis.examples.keys() & growing else (128, 16, 4, 2)
        specs = [RequestSpec(baseline.sized(), edit=partial(grow, gain)) for gain in gains]
        purpose = "This case has values well beyond the usual range."
        yield Scenario("large_values", purpose, specs, traits, extreme=True)
    pictures = [name for name in growing if _is_picture(analysis, name)]
    if pictures and not analysis.examples.keys() & pictures:
        spec = RequestSpec(baseline.sized(1), ranges=dict.fromkeys(pictures, (0, 255)))
        advice = "Check whether the server overflows, or clips its inputs"
        purpose = "This case has pixels from 0 to 255."
        yield Scenario("bright_pixels", purpose, [spec], {"pixels up to 255": advice})
    cut = {
        name: around
        for name in usual
        if (around := ranges.around_thresholds(analysis.flow, analysis.uses[name]))
    }
    if cut:
        purpose = (
            f"This case has values on both sides of the model's thresholds for {all_quoted(cut)}."
        )
        specs = [RequestSpec(baseline.sized(rows), ranges=cut) for rows in (HANDFUL, None)]
        yield Scenario("around_thresholds", purpose, specs, traits)


def _is_picture(analysis: ModelAnalysis, name: str) -> bool:
    """Grey or in colour, with its channels first or last, or else flat and named as one."""
    shape = analysis.start[name].shape
    if _PICTURE.search(name) and analysis.start[name].size >= 64:
        return True
    if len(shape) not in (3, 4) or is_cache(analysis.ports[name]):
        return False
    channels = (1, 3, 4) if len(shape) == 4 else (3,)
    first, middle, last = shape[-3:]
    return middle > 1 and ((first in channels and last > 1) or (last in channels and first > 4))


def _may_grow(analysis: ModelAnalysis, name: str, own: ranges.Range) -> bool:
    """Pixels end at 255, and a state comes from the model itself."""
    return name not in analysis.carry.values() and not (own[0] >= 0 and 200 < own[1] <= 255)


def _quantities(baseline: Baseline) -> Iterator[Scenario]:
    """Integers that the model computes with, such as counts and cents."""
    analysis, sizes = baseline.analysis, baseline.analysis.axes.resolve({})
    names = [
        name
        for name in analysis.free("int", "uint")
        if analysis.start[name].type.bits > 16 and analysis.goes_to(name, "Cast", "Scaler")
        if not (analysis.table(name, sizes) or analysis.known(name) or name in analysis.examples)
        if not analysis.goes_to(name, "Gather", "GatherND", "GatherElements", "Equal", "OneHot")
    ]

    def put(sign: int, halved: bool, arrays: Arrays, sizes: Sizes) -> None:
        for name in names:
            signs = [1, sign if analysis.start[name].type.kind == "int" else 1]
            large = arrays[name] + _PAST_15_BITS if halved else arrays[name] * _PAST_16_BITS
            arrays[name] = large * np.resize(signs, arrays[name].shape)

    ways = product((False, True), (-1, 1)) if names else ()
    specs = [
        RequestSpec(baseline.sized(), edit=partial(put, sign, halved)) for halved, sign in ways
    ]
    traits = {"large integers": "Check whether the server narrows integers, or drops their sign"}
    purpose = f"This case has integers beyond 16 bits in {all_quoted(names)}."
    yield Scenario("large_integers", purpose, specs, traits, extreme=True)


def _indices(baseline: Baseline) -> Iterator[Scenario]:
    analysis, sizes = baseline.analysis, baseline.analysis.axes.resolve(baseline.sized())
    whole = analysis.free("int", "uint")
    hashed = [
        n for n in whole if any((u.step.op, u.position) == ("Mod", 0) for u in analysis.uses[n])
    ]
    names = [
        n for n in analysis.free("int", "uint", "float") if n in hashed or analysis.table(n, sizes)
    ]

    def put(arrays: Arrays, sizes: Sizes, first: int) -> None:
        for name in names:
            # Past 32 bits, some sound engines compute with other numbers.
            most = min(analysis.start[name].type.whole_range[1], 2**31) if name in hashed else 0
            table = analysis.table(name, sizes) or Uniform(0, most)
            ends = np.roll(np.array([int(table.high) - 1, int(table.low)]), first)
            arrays[name].reshape(-1)[:2] = ends[: arrays[name].size]

    traits = {
        "extreme indices": "Check whether the server narrows integers, or treats 0 as padding"
    }
    purpose = f"This case has the last and the first index that {all_quoted(names)} may hold."
    specs = [RequestSpec(baseline.sized(rows), edit=partial(put, first=0)) for rows in (2, None)]
    if names:
        yield Scenario("table_ends", purpose, specs, traits)
    if any(np.prod(analysis.axes.resolve(baseline.sized(2)).shapes[name]) == 1 for name in names):
        specs = [RequestSpec(baseline.sized(), edit=partial(put, first=1))]
        yield Scenario(
            "table_start", f"This case has the first index of {all_quoted(names)}.", specs
        )


def _decisions(baseline: Baseline) -> Iterator[Scenario]:
    analysis, deciding = baseline.analysis, ranges.deciding(baseline.analysis.flow)
    usual, lengths = analysis.float_ranges(), analysis.axes.free("samples", "sequence")
    for name in analysis.free("bool", "int", "uint", "float"):
        start, label = (
            analysis.start[name],
            re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40],
        )
        if name not in deciding and not (start.type.kind == "bool" and start.size == 1):
            continue
        traits = {f'another "{name}"': f'Check that the server hands "{name}" to the model'}
        for side, value in _sides(analysis, name).items():
            # A sample rate, for one, may go with a window of another length.
            others = [{a: baseline.size(a) * n // 2 for a in lengths} for n in (1, 4) if lengths]
            edit = partial(_fill, name, value)
            specs = [RequestSpec(baseline.sized(None, other), edit=edit) for other in ({}, *others)]
            purpose = f'This case sets "{name}" to {value}, which decides what the model does.'
            yield Scenario(f"{label or 'input'}_{side}", purpose, specs, traits)
        if name in usual and start.size > 1:
            span = 4 * max(map(abs, usual[name]))
            for side, within in (("high", (span / 2, span)), ("low", (-span, -span / 2))):
                purpose = f'This case has only {side} values in "{name}", on which an If depends.'
                specs = [RequestSpec(baseline.sized(), ranges={name: within})]
                yield Scenario(f"{label or 'input'}_{side}", purpose, specs, traits)


def _sides(analysis: ModelAnalysis, name: str) -> dict[str, float]:
    """Values on both sides of each test of a flag or a number, by a word for them."""
    flow, uses, start = analysis.flow, analysis.uses[name], analysis.start[name]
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


def further(baseline: Baseline) -> Iterator[Scenario]:
    """For a suite that is still weak: other scales, and more draws."""
    names = list(baseline.analysis.float_ranges())
    purpose = "This case shows an effect that the others leave hidden."
    tried = [(0, 1), (0, 255), (160, 255), (-100, 100), (1, 4), (-4, -1), (0, 1e4), (-1e4, 0)]
    tried += [(0, 1e-3), (0, 1e7)]
    for number, within in enumerate([None, None, *tried, None, None]):
        scales = dict.fromkeys(names, within) if within else {}
        specs = [RequestSpec(sizes, ranges=scales) for sizes in (baseline.sized(HANDFUL), {})]
        if names or not within:
            yield Scenario(f"more_values_{number}", purpose, specs, extreme=bool(within))
    if baseline.analysis.axes.resolve({}) != baseline.analysis.axes.resolve(baseline.usual):
        for number, within in enumerate([None, *tried[:3]]):
            scales = dict.fromkeys(names, within) if within else {}
            yield Scenario(f"full_size_{number}", purpose, [RequestSpec(ranges=scales)])
