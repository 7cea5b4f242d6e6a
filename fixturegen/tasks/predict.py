"""Rows of named columns to labels, probabilities or numbers."""

import json
import math
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, pairwise
from typing import Any, ClassVar, TypeVar

import numpy as np

from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Unsupported
from fixturegen.core.sample import Answer, Diagnosis, Item, Mistake, Oracle, Row, Service
from fixturegen.core.structs import replace
from fixturegen.data.batches import Intake
from fixturegen.data.locate import case_names
from fixturegen.tasks.base import (
    Batch,
    Pipeline,
    Probe,
    Rival,
    Task,
    answer_of,
    finite,
    numbers_of,
)
from fixturegen.tasks.row_layout import Layout, columns_rule
from fixturegen.tasks.row_samples import Cells, Field, middle_row, random_row
from fixturegen.tasks.scores import LABEL_ONLY, MISLABELLED, activated, rounding_of, sigmoid
from fixturegen.tensors.arrays import Array, dtype_of, to_array
from fixturegen.zoo.pretrained import CONFIG, ModelFolder

_PREFIX = "service_"
"""Of each case's name, as the same model has tensor cases too."""
_POOL, _PLAIN, _LEAVES, _CATEGORIES, _FIELDS = 192, 10, 24, 24, 32
_OWN_ALONE, _OWN_ROWS, _OWN_BATCH = 50, 2000, 32
_SHOWN_CHARACTERS = 160
_POSITIVE = re.compile(r"1(\.0)?|true|yes|y|pos(itive)?", re.I)
_RENAMED = "the server has names of its own for the classes, so only scores are compared"
_EITHER = "the reply does not say which class its score is of, so that of either passes"
_TO_WHOLE: dict[str, Callable[[float], int]] = {"cuts": math.trunc, "rounds": round}
_T = TypeVar("_T")
_Edit = Callable[[Cells], Cells]


@dataclass(frozen=True)
class _Slip:
    """What a server may do to a row on its way to the model."""

    name: str
    diagnosis: Diagnosis
    does: str
    edit: _Edit
    on: Callable[[Probe], bool] = lambda probe: True


_Trial = tuple[str, str, Diagnosis | None, _Edit, _Edit | None]
"""A name, words, a suspect, a change to a row, and what a server may then do to that."""


def _changing(field: Field, change: Callable[[Any], Any]) -> _Edit:
    return lambda row: row if row[field.name] is None else _put(row, field, change(row[field.name]))


def _replacing(field: Field, old: Any, new: Any) -> _Edit:
    return lambda row: _put(row, field, new) if row[field.name] == old else row


def _put(row: Cells, field: Field, value: Any) -> Cells:
    return row | {field.name: None if value is None else field.typed(value)}


def _swapped(one: Field, other: Field, row: Cells) -> Cells:
    return row | {one.name: row[other.name], other.name: row[one.name]}


def _cells(item: Item) -> Cells:
    assert isinstance(item, Row)
    return item.cells


def _spread(values: Sequence[_T], most: int) -> Sequence[_T]:
    return values[:: math.ceil(len(values) / most) or 1]


def _unknown(field: Field) -> Any:
    return "never seen" if field.element.kind == "string" else max(field.categories) + 7


def _trials_of_decimals(field: Field) -> Iterator[_Trial]:
    if field.may_be_whole:
        more = _changing(field, lambda value: value + 0.75)
        yield "decimals", "decimals", None, more, _changing(field, math.trunc)
    elif not field.is_whole:
        yield "whole", "decimals that matter", None, dict, _changing(field, math.trunc)
        for digits in (0, 1, 2):
            coarse = _changing(field, partial(round, ndigits=digits))
            yield f"rounded_{digits}", "decimals that matter", None, dict, coarse


class _Predictor(Pipeline):
    def __init__(self, folder: ModelFolder, rule: ModelRule, service: Service) -> None:
        from fixturegen.model.network import TableNetwork  # a replay must load no engine

        self._rule, self._service, self._layout = rule, service, Layout(folder, rule)
        layout = self._layout
        self._fields, self._known = layout.fields, layout.known
        outputs = [layout.scores, *filter(None, [layout.top])]
        self._network = TableNetwork(folder, layout.graph, outputs)
        self._chance = random.Random(0)
        self._answers: dict[tuple[Any, ...], Answer] = {}
        self._batches: list[Batch] = []
        self.warnings: list[str] = []

    def _run(self, rows: Sequence[Cells], half: bool = False) -> tuple[Array, list[Any]]:
        """Each row's numbers, and its label."""
        feed = {}
        for port in self._layout.ports:
            cells = [[row[name] for name in self._layout.names[port.name]] for row in rows]
            values = np.array(cells, dtype_of(port.element))  # None is NaN
            feed[port.name] = values.reshape(-1) if len(port.shape or ()) == 1 else values
        numbers, *top = self._network.rows(feed, half)
        numbers, labels = numbers.astype(float), self._service.labels
        numbers = np.array([activated(self._service, own) for own in numbers])
        if labels and numbers.shape[1] == 1:
            numbers = np.hstack([1 - numbers, numbers])
        if labels and numbers.shape[1] != len(labels):
            problem = f"the model has {len(labels)} classes, and gives {numbers.shape[1]} scores"
            raise Unsupported("unknown-task", problem, "Export it with probabilities")
        if top:
            return numbers, [str(own[0]) for own in top[0].tolist()]
        return numbers, [labels[at] if labels else None for at in numbers.argmax(1)]

    @cached_property
    def _pool(self) -> list[Cells]:
        return [random_row(self._fields, self._chance, {}) for _ in range(_POOL)]

    @cached_property
    def _usual(self) -> tuple[Array, Array]:
        """The mean of the model's numbers, and how far they vary."""
        numbers = np.nan_to_num(self._run(self._pool)[0], posinf=0, neginf=0)
        middle = np.median(numbers, 0)
        return middle, np.maximum(np.abs(numbers - middle).mean(0), 0.005 * np.abs(middle) + 1e-9)

    def _answer(self, numbers: Array, top: str | None) -> Answer:
        answer = replace(answer_of(numbers), top=top)
        if top is not None and _are_chances(numbers):
            return answer
        middle, spread = self._usual
        scales = np.nan_to_num(np.maximum(spread, np.abs(numbers - middle)))
        return replace(answer, detail={"scale": [float(f"{scale:.3g}") for scale in scales]})

    def __call__(self, item: Item, /) -> Answer:
        if (key := tuple(_cells(item).values())) not in self._answers:
            numbers, tops = self._run([_cells(item)])
            self._answers[key] = self._answer(numbers[0], tops[0])
        return self._answers[key]

    def healthy(self) -> Sequence[Oracle[Item, Answer]]:
        """Only a neural network is served in float16."""
        if any(node.domain == "ai.onnx.ml" for node in self._layout.graph.model.graph.node):
            return []
        return [lambda item: answer_of(self._run([_cells(item)], half=True)[0])]

    def _nudged(self, row: Cells, side: int) -> Cells:
        """Off each threshold that one of its values, or what fills a gap, all but touches."""
        for field in (field for field in self._fields if field.thresholds):
            value = (
                self._known.fills.get(field.place) if row[field.name] is None else row[field.name]
            )
            if value is not None and field.element.kind == "float" and field.is_on_edge(value):
                row = _put(row, field, value + 2 * side * field.clearance(value))
        return row

    def _is_sound(self, row: Cells) -> bool:
        """Whether the model takes it, and its answer does not hang on the last bit of a value."""
        try:
            up, down = (numbers_of(self(Row(self._nudged(row, side)))) for side in (1, -1))
            return bool(np.isfinite(numbers_of(self(Row(row)))).all() and np.allclose(up, down))
        except Unsupported:
            return False

    def _telling(self, rows: Sequence[Cells], others: Sequence[Cells]) -> list[Cells]:
        """The rows that differ most from their others: in the label, and in the numbers."""
        try:
            (ours, our_tops), (theirs, their_tops) = self._run(rows), self._run(others)
        except Unsupported:
            return []
        moves = np.nan_to_num(np.abs(ours - theirs) / self._usual[1]).max(1)
        flips = np.array(our_tops) != np.array(their_tops)
        order = (rows[at] for at in np.lexsort((-moves, ~flips))[:24] if moves[at])
        return list({repr(row): row for row in order if self._is_sound(row)}.values())[:2]

    def probes(self, data: Sequence[str]) -> Sequence[Probe]:
        found: dict[str, Probe] = {}
        for probe in (*self._plain(), *self._of_each_column()):
            if self._is_sound(_cells(probe.item)):
                found.setdefault(repr(probe.item), replace(probe, name=_PREFIX + probe.name))
        return [*found.values(), *self._own(data)]

    def _plain(self) -> Iterator[Probe]:
        fields, pool = self._fields, self._pool
        yield Probe("plain", Row(middle_row(fields)), "a row of middling values")
        # From the whole range of answers, and with each label, as some servers give only that.
        numbers, tops = self._run(pool)
        rows = [pool[at] for at in _spread(np.argsort(numbers[:, -1]).tolist(), _PLAIN)]
        rows += [pool[tops.index(top)] for top in list(dict.fromkeys(tops))[:_CATEGORIES]]
        if self._service.labels:
            rows += [pool[at] for at in np.argsort(numbers.max(1))[:4]]
        for number, row in enumerate(rows):
            yield Probe(f"row_{number}", Row(row), "a row of usual values")
        for number, leaves in enumerate(self._known.rows_to_every_leaf(_LEAVES)):
            row = random_row(fields, self._chance, leaves)
            yield Probe(f"path_{number}", Row(row), "a row that takes rare branches of the trees")
        for number in range(min(max(len(field.categories) for field in fields), _CATEGORIES)):
            own = {f.name: f.values[number] for f in fields if number < len(f.categories)}
            yield Probe(f"categories_{number}", Row(pool[number] | own), "known categories")

    def _of_each_column(self) -> Iterator[Probe]:
        pool = self._pool
        for field in _spread(self._fields, _FIELDS):
            stem = f"{self._fields.index(field)}_{re.sub(r'[^A-Za-z0-9]+', '_', field.name)[:30]}"
            for kind, holds, suspects, edit, slip in self._trials(field):
                rows = list(map(edit, pool))
                chosen = self._telling(rows, list(map(slip, rows)) if slip else pool)
                is_odd = kind in ("gap", "zero", "negative", "large", "unknown", "decimals")
                for number, row in enumerate(chosen or rows[:is_odd]):
                    if number == 0 or kind in ("gap", "whole"):
                        name, said = f"{kind}_{stem}_{number}", f'{holds} in "{field.name}"'
                        yield Probe(name, Row(row), said, suspects, may_refuse=is_odd)

    def _trials(self, field: Field) -> Iterator[_Trial]:
        def setting(value: Any) -> _Edit:
            return partial(_put, field=field, value=value)

        takes_gaps = field.place in self._known.take_gaps and field.element.kind == "float"
        if takes_gaps:
            yield "gap", "a gap", "missing-values", setting(None), setting(0)
        if field.categories:
            if field.place not in self._known.closed:
                yield "unknown", "an unknown category", "columns", setting(_unknown(field)), None
            for at, value in enumerate(field.values[:4]):
                yield f"category_{at}", "a known category", None, setting(value), None
        if not field.is_quantity:
            return
        yield "zero", "a zero", None, setting(0), setting(None) if takes_gaps else None
        for name, value in (("lowest", field.values[0]), ("highest", field.values[-1])):
            yield name, f"the {name} usual value", None, setting(value), None
        if field.element.bits >= 32:
            large = 2**31 + 2**24 if field.element.name == "int64" else 2**24 - 1
            yield "large", "a large integer", None, setting(large), None
        if field.element.kind != "uint":
            yield "negative", "a negative number", None, setting(-abs(field.values[-1]) - 1), None
        yield from _trials_of_decimals(field)

    def _own(self, paths: Sequence[str]) -> Iterator[Probe]:
        for path, stem in case_names(paths).items():
            rows = list(self._read(path))
            probes = []
            for number, (cells, origin) in _spread(list(enumerate(rows, 1)), _OWN_ROWS):
                is_json = all(abs(v) < math.inf for v in cells.values() if isinstance(v, float))
                if is_json and np.isfinite(numbers_of(self(Row(cells)))).all():
                    name, gap = f"{_PREFIX}{stem}_row_{number}", None in cells.values()
                    suspects: Diagnosis | None = "missing-values" if gap else None
                    probe = Probe(name, Row(cells), "a row of your own", suspects, gap)
                    probes.append(replace(probe, provenance=origin))
            if len(probes) < len(rows):
                self.warnings.append(
                    f"a service is sent {len(probes):,} of the {len(rows):,} rows of {stem}: "
                    f"up to {_OWN_ROWS:,}, and none that holds infinity or has no finite answer"
                )
            alone = {probe.name for probe in _spread(probes, _OWN_ALONE)}
            yield from (replace(probe, spare=probe.name not in alone) for probe in probes)
            # A server that refuses gaps must not cost the other rows their test.
            for kind, gaps in (("rows", False), ("gaps", True)):
                names = [probe.name for probe in probes if probe.may_refuse == gaps]
                self._batches += [
                    Batch(f"{_PREFIX}{stem}_{kind}_{at}", names[at : at + _OWN_BATCH], "your rows")
                    for at in range(0, len(names), _OWN_BATCH)
                ]

    def _read(self, path: str) -> Iterator[tuple[Cells, str]]:
        from fixturegen.data import table  # with its readers, which a replay has no use for

        ports = self._layout.ports
        named = {port.name: port for port in ports}
        intake = Intake(named, ports, self._rule, {}, None, list, lambda _: True, ())
        for batch in table.read(path, intake):
            count = len(batch.provenance)
            arrays = {name: to_array(own).reshape(count, -1) for name, own in batch.tensors.items()}
            for at, origin in enumerate(batch.provenance):
                row = {f.name: arrays[f.place[0]][at, f.place[1]] for f in self._fields}
                yield {name: _plain_value(value) for name, value in row.items()}, origin

    def _slips(self) -> Iterator[_Slip]:
        fields = _spread(self._fields, _FIELDS)
        for field in fields:
            at, name = self._fields.index(field), f'"{field.name}"'
            if field.place in self._known.take_gaps and field.element.kind == "float":
                does, edit = f"puts 0 in a gap in {name}", _replacing(field, None, 0)
                yield _Slip(f"gap_{at}", "missing-values", does, edit, partial(_has, field, None))
                does, edit = f"takes a 0 in {name} for a gap", _replacing(field, 0, None)
                yield _Slip(f"zero_{at}", "missing-values", does, edit, partial(_has, field, 0))
            if field.is_quantity and not field.is_whole:
                for verb, change in _TO_WHOLE.items():
                    does = f"{verb} {name} to a whole number"
                    yield _Slip(f"{verb}_{at}", "columns", does, _changing(field, change))
            if len(field.categories) > 2:
                does = f"changes every category in {name} into one that the model lacks"
                edit = partial(_put, field=field, value=_unknown(field))
                yield _Slip(f"lost_{at}", "columns", does, edit)
            for number, value in enumerate(field.values[:_CATEGORIES] if field.categories else ()):
                does = f"changes {_spelt(value)} in {name} into a category that the model lacks"
                edit = _replacing(field, value, _unknown(field))
                yield _Slip(f"lost_{at}_{number}", "columns", does, edit)
        for element in dict.fromkeys(field.element for field in fields):
            alike = [field for field in fields if field.element is element]
            for one, other in combinations(alike, 2) if len(alike) <= 8 else pairwise(alike):
                name = f"swap_{self._fields.index(one)}_{self._fields.index(other)}"
                does = f'swaps the columns "{one.name}" and "{other.name}"'
                yield _Slip(name, "columns", does, partial(_swapped, one, other), _is_usual)

    def rivals(self) -> Sequence[Rival]:
        def edited(edit: _Edit, item: Item) -> Answer:
            try:
                return self(Row(edit(_cells(item))))
            except Unsupported:  # such a server would fail on it, which needs no rival
                return self(item)

        def after(change: Callable[[Array], Array], item: Item) -> Answer:
            with np.errstate(all="ignore"):
                numbers = np.nan_to_num(change(numbers_of(self(item))))
            return self._answer(numbers, self._service.labels[numbers.argmax()])

        def rival(name: str, diagnosis: Diagnosis, said: str, oracle: Any, on: Any) -> Rival:
            return Rival(name, diagnosis, said, oracle, lambda p: not p.spare and on(p))

        found = [
            rival(s.name, s.diagnosis, f"The server {s.does}", partial(edited, s.edit), s.on)
            for s in self._slips()
        ]
        edge = "the server takes the other side of a threshold that a value all but touches"
        for side in (1, -1):
            oracle = partial(edited, partial(self._nudged, side=side))
            found.append(Rival(f"edge_{side}", None, edge, oracle, lambda p: bool(p.provenance)))
        late: dict[str, tuple[Diagnosis, str, Callable[[Array], Array]]] = {}
        if count := len(self._service.labels):
            for by in (1, -1)[: count - 1]:
                late[f"labels_{by}"] = "labels", MISLABELLED, partial(np.roll, shift=by)
        if count and not self(Row(self._pool[0])).detail:
            twice = "The server applies a {} to what are probabilities already"
            softmax = partial(activated, replace(self._service, activation="softmax"))
            late["softmax"] = "activation", twice.format("softmax"), softmax
            late["sigmoid"] = "activation", twice.format("sigmoid"), sigmoid
            said = "The server gives log-odds where the model gives probabilities"
            late["log_odds"] = "activation", said, lambda p: np.log(p / (1 - p)).clip(-99, 99)
        return found + [
            rival(name, diagnosis, said, partial(after, change), lambda probe: True)
            for name, (diagnosis, said, change) in late.items()
        ]

    def batches(self, probes: Mapping[str, Probe]) -> Sequence[Batch]:
        # Answers that differ, and in no order, so that a misplaced one shows.
        usual = list(
            {self(p.item).numbers: p.name for p in probes.values() if _is_usual(p)}.values()
        )
        random.Random(0).shuffle(usual)
        by_top: dict[str | None, list[str]] = {}
        for name in usual:
            by_top.setdefault(self(probes[name].item).top, []).append(name)
        usual.sort(key=lambda name: by_top[self(probes[name].item).top].index(name))
        found = [
            Batch(f"{_PREFIX}batch", usual[:4], "a few rows", grows=True),
            Batch(f"{_PREFIX}batch_mixed", usual[::-1][:13], "rows of all kinds"),
            Batch(f"{_PREFIX}batch_repeated", usual[:2] + usual[:1], "a row twice"),
        ]
        odd = [p for p in probes.values() if p.suspects and p.name.endswith("_0")]
        for probe in _spread([probe for probe in odd if not probe.provenance], 8):
            members = [*usual[:1], probe.name, *usual[1:2]]
            found.append(Batch(f"{probe.name}_batch", members, f"{probe.holds}, beside usual rows"))
        # As many rows as labels would leave open which axis of a reply is which.
        count = len(self._service.labels)
        return [
            replace(b, probes=[*b.probes, b.probes[0]]) if len(b.probes) == count else b
            for b in (*found, *self._batches)
            if b.probes
        ]


def _has(field: Field, value: Any, probe: Probe) -> bool:
    return bool(_cells(probe.item)[field.name] == value)


def _is_usual(probe: Probe) -> bool:
    return not (probe.may_refuse or probe.provenance)


def _plain_value(value: Any) -> Any:
    if isinstance(value, np.floating):
        return None if np.isnan(value) else float(str(value))  # 0.1, and not 0.10000000149
    return value.item() if isinstance(value, np.generic) else value


def _spelt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _are_chances(numbers: Array) -> bool:
    return bool(((numbers > -1e-6) & (numbers < 1 + 1e-6)).all())


def _scales(answer: Answer) -> Array:
    """What a bound is a share of. A probability near 0 or 1 has less room than one of a half."""
    if "scale" in answer.detail:
        return np.array(answer.detail["scale"])
    chances = numbers_of(answer).clip(0, 1)
    return np.asarray(np.maximum(2 * np.sqrt(chances * (1 - chances)), 0.05))


def _rounding(given: Array, scales: Array) -> Array:
    """To any number of decimals that leaves the model's answers well apart."""
    steps = (10.0**-digits for digits in range(-3, 7) if 10.0**-digits <= scales.min() / 4)
    step = next((s for s in steps if np.allclose(given, (given / s).round() * s, 2e-7, 0)), 0)
    with np.errstate(over="ignore"):
        is_half = (given.astype(np.float16) == given).all()
    return np.asarray(0.51 * step + (5e-4 if is_half else 1e-6) * np.abs(given))


def _positive(labels: Sequence[str]) -> int | None:
    """Which of two classes a lone probability is of, if their names say so."""
    for at, label in enumerate(labels):
        negation = f"(no|not|non)[ _-]?{re.escape(label)}"
        if _POSITIVE.fullmatch(label) or re.fullmatch(negation, labels[1 - at], re.I):
            return 1 if labels[1] == "2" else at
    return None


class Predict(Task):
    """A pipeline answers with the model's own numbers, and its label if it has any."""

    name, takes, noun, data_file = "predict", "row", "row", "rows.csv"
    least_bounds: ClassVar = {"float32": 1e-4, "float16": 2e-3, "int8": 0.05}

    def describe(self, model_id: str, folder: ModelFolder, rule: ModelRule) -> Service | None:
        if not folder.is_onnx or (CONFIG in folder.files and not rule.task):
            return None
        try:
            layout = Layout(folder, rule)
        except ValueError as error:
            if not rule.task:
                return None
            problem = f"{folder.weights} cannot be tested on rows, as {error}"
            remedy = columns_rule(model_id, folder) or "Take `task` out, and test it on tensors"
            raise Unsupported("needs-rule", problem, remedy) from error
        fields, labels = layout.fields, layout.labels
        return Service(
            "predict",
            "row",
            labels,
            {field.name: field.element.name for field in fields},
            rule.activation or "none",
            example=tuple(middle_row(fields).items()),
            maybe_whole=tuple(field.name for field in fields if field.may_be_whole),
            positive=_positive(labels) if len(labels) == 2 else None,
        )

    def example(self, service: Service) -> Item:
        return Row(dict(service.example))

    def pipeline(self, folder: ModelFolder, rule: ModelRule, service: Service) -> Pipeline:
        return _Predictor(folder, rule, service)

    def distance(self, one: Answer, other: Answer) -> float:
        return finite((np.abs(numbers_of(one) - numbers_of(other)) / _scales(one)).max())

    def served(self, service: Service, answer: Answer) -> Answer:
        return Answer(answer.numbers, service.labels, answer.top)

    def gap(self, service: Service, want: Answer, got: Answer, bound: float) -> float:
        numbers, given, scales = numbers_of(want), numbers_of(got), _scales(want)
        labels, lead = service.labels, 0.0
        if not {*got.labels, *filter(None, [got.top])} <= {*labels, ""}:
            return np.inf
        if got.top and got.top != want.top:  # a near-tie may go either way
            at = labels.index(got.top)
            lead = (numbers.max() - numbers[at]) / (bound * scales[at])
        if not given.size:
            return finite(lead)
        gaps = []
        for places in _readings(service, want, got):
            if len(places) != given.size:
                return np.inf
            right, room = numbers[places], bound * scales[places]
            if "scale" in want.detail:
                gaps.append((np.abs(given - right) / (room + _rounding(given, scales))).max())
                continue
            gaps.append((np.abs(given - right) / (room + rounding_of(given))).max())
            shares = given / 100  # from percent
            slack = rounding_of(shares) if given.max() > 1 else rounding_of(given) / 100
            gaps.append((np.abs(shares - right) / (room + slack)).max())
        return max(min(map(finite, gaps)), finite(lead))

    def likeness(self, service: Service, rival: Answer, got: Answer, bound: float) -> float:
        return self.gap(service, rival, replace(got, top=None) if got.numbers else got, bound)

    def mistake(self, service: Service, want: Answer, got: Answer, bound: float) -> Mistake | None:
        if self.gap(service, want, got, bound) <= 1:
            unjudged = {
                LABEL_ONLY: not got.numbers,
                _RENAMED: got.detail.get("renamed"),
                _EITHER: len({*got.detail.get("of", ())} - {""}) > 1,
            }
            return next((Mistake(None, said) for said, holds in unjudged.items() if holds), None)
        if got.numbers and self.likeness(service, want, got, bound) <= 1:
            return Mistake("labels", "The server gives the right scores, and the wrong label")
        return None

    def evidence(self, service: Service, want: Answer, got: Answer) -> str:
        def listed(answer: Answer) -> str:
            names = answer.labels or [""] * len(answer.numbers)
            pairs = list(zip(names, numbers_of(answer), strict=False))
            pairs = sorted(pairs, key=lambda pair: -pair[1]) if answer.labels else pairs
            numbers = ", ".join(f"{name} {number:.6g}".strip() for name, number in pairs[:4])
            return f"{answer.top} ({numbers})" if answer.top and numbers else answer.top or numbers

        return f"server: {listed(got)}; model: {listed(self.served(service, want))}"

    def shown(self, item: Item) -> str:
        text = _spelt(_cells(item))
        text = text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 3]}..."
        return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def _readings(service: Service, want: Answer, got: Answer) -> list[list[int]]:
    """Which of the model's numbers a reply's may be."""
    labels = service.labels
    if not labels:
        return [list(range(numbers_of(want).size))]
    if got.labels != ("",):
        return [[labels.index(label) for label in got.labels]]
    top = got.top or labels[int(numbers_of(want).argmax())]
    return [[labels.index(label or top)] for label in got.detail["of"]]


TASK = Predict()
