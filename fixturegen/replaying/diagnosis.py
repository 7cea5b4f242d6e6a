"""Names the pattern in a wrong reply, and finds the rows that it is wrong in."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fixturegen.clients.transport import Reply
from fixturegen.config.lookup import Config
from fixturegen.core.copying import replace
from fixturegen.core.elements import STRING
from fixturegen.core.errors import Fault
from fixturegen.core.mismatch import Mismatch
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import Tolerance
from fixturegen.formats.expectation import Expectation
from fixturegen.replaying.good_request import GoodRequest
from fixturegen.replaying.judge import expectation_of
from fixturegen.store.fixtures import Fixture, record_of, siblings
from fixturegen.tensors.arrays import Array, to_array, widened
from fixturegen.tensors.compare import compare

_OTHER_CASES, _OTHER_BYTES = 100, 64 * 2**20
_PAIRED_ROWS = 64
_SWAPPED_OUTPUTS = 16
_BATCHES = "Check how the server puts a batch together and takes it apart"


@dataclass(frozen=True)
class Diagnosis:
    cause: str = ""
    """The same words for every failure with this pattern."""
    detail: str = ""
    advice: str = ""
    rows: Sequence[int] = ()
    """Those of the case's provenance that are wrong. Empty if that is not known."""
    needs_others: bool = False
    """Whether it takes other cases to bring it about."""


_ZEROS = Diagnosis("The values are all zeros", "", "Check that the server fills its output buffers")
_REVERSED = Diagnosis("The rows are in reverse order", "", _BATCHES)
_REPEATED = Diagnosis("A row is repeated in place of others", "", _BATCHES)
_REORDERED = Diagnosis("Rows are swapped", "", _BATCHES)


@dataclass(frozen=True)
class _Output:
    """A wrong one that has the right type and shape."""

    want: Array
    got: Array
    tolerance: Tolerance

    @property
    def is_float(self) -> bool:
        return self.want.dtype.kind == "f"

    def close(self, want: Array, got: Array) -> Array:
        if not self.is_float:
            return np.asarray(want == got)
        return np.isclose(got, want, self.tolerance.rtol, self.tolerance.atol, equal_nan=True)


class Diagnoser:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._model: object = None
        self._others: dict[str, list[Expectation]] = {}

    def diagnose(self, request: GoodRequest, reply: Reply, found: Sequence[Mismatch]) -> Diagnosis:
        expected, encoding = request.expected, request.encoding_of(reply)
        try:
            actual = expected.decode(reply.body, encoding, reply.headers)
        except ValueError:  # a format without types may find no tensors in a wrong reply
            actual = {}
        alike = {
            name for name, got in actual.items() if str(got) == str(expected.outputs.get(name))
        }
        wrong = [m for m in found if m.code == "value-mismatch" and m.tensor in alike]
        outputs = [
            _Output(_wide(expected.outputs[name]), _wide(actual[name]), expected.tolerances[name])
            for name in (mismatch.tensor for mismatch in wrong)
        ]
        rows = _wrong_rows(len(record_of(request.fixture).provenance), wrong, outputs)
        only_values = len(wrong) == len(found)
        # One wrong class id fits any pattern by chance.
        if only_values and all(o.want.size == 1 and not o.is_float for o in outputs):
            return Diagnosis(rows=rows)
        with np.errstate(all="ignore"):
            pattern = (
                (only_values and _all_zeros(outputs))
                or self._another_reply(request, reply, actual)
                or _outputs_swapped(expected, actual, found)
                or _axis_of_one(expected.outputs, actual, found)
                or (only_values and (_rows_moved(outputs) or _constant_factor(outputs)))
            )
        return replace(pattern or Diagnosis(), rows=rows)

    def _another_reply(self, own: GoodRequest, reply: Reply, actual: Tensors) -> Diagnosis | None:
        if self._model != own.fixture.path.parent:
            self._model, self._others = own.fixture.path.parent, {}
        if (file := own.exchange.request) not in self._others:
            self._others[file] = list(self._expectations(own.fixture, file))
        for other in self._others[file]:
            # Comparing tensors first saves decoding the reply for each.
            if other.fixture == own.fixture or (actual and other.compare(actual)):
                continue
            if not other.mismatches(reply.body, own.encoding_of(reply), reply.headers):
                advice = "Check the server's cache, its batching, and that it uses every input"
                detail = f'that of "{other.fixture.case}"'
                return Diagnosis("The reply is another case's", detail, advice, needs_others=True)
        return None

    def _expectations(self, fixture: Fixture, file: str) -> Iterator[Expectation]:
        """Of the model's first cases, selected or not, as a server may remember any."""
        room = _OTHER_BYTES
        for other in siblings(fixture)[:_OTHER_CASES]:
            sent = next((e for e in other.exchanges if e.request == file), None)
            with suppress(Fault, OSError):
                if sent and (size := (other.path / (sent.response or "")).stat().st_size) <= room:
                    expected, room = expectation_of(other, sent, self._config), room - size
                    kinds = {tolerance.compare for tolerance in expected.tolerances.values()}
                    if not kinds or "values" in kinds:  # else any reply of its shape would fit
                        yield expected


def _wide(tensor: Tensor) -> Array:
    """In a type that NumPy can calculate with."""
    values = to_array(tensor)
    is_plain = tensor.type is STRING or (tensor.type.native and tensor.type.bits >= 32)
    return values if is_plain else widened(values, tensor.type)


def _wrong_rows(count: int, found: Sequence[Mismatch], outputs: Sequence[_Output]) -> list[int]:
    rows: set[int] = set()
    for mismatch, output in zip(found, outputs, strict=True):
        if not count or output.want.shape[:1] != (count,):
            continue
        limit = output.tolerance
        if limit.mask or limit.min_cosine or limit.any_row_order:
            rows |= {sample.index[0] for sample in mismatch.samples if sample.index}
        else:
            right = output.close(output.want, output.got).reshape(count, -1).all(axis=1)
            rows |= set(np.flatnonzero(~right).tolist())
    return sorted(rows)


def _all_zeros(outputs: Sequence[_Output]) -> Diagnosis | None:
    return None if any(output.got.astype(bool).any() for output in outputs) else _ZEROS


def _outputs_swapped(
    expected: Expectation, actual: Tensors, found: Sequence[Mismatch]
) -> Diagnosis | None:
    names = [m.tensor for m in found if m.tensor in actual and m.tensor in expected.outputs]
    for one in names[:_SWAPPED_OUTPUTS]:
        limit = replace(expected.tolerances[one], mask=None, compare="values")
        for other in names[:_SWAPPED_OUTPUTS]:
            if one != other and not compare(one, expected.outputs[one], actual[other], limit):
                advice = "Check that the server maps outputs by name, not by position"
                return Diagnosis("Outputs are swapped", f'"{one}" came as "{other}"', advice)
    return None


def _axis_of_one(expected: Tensors, actual: Tensors, found: Sequence[Mismatch]) -> Diagnosis | None:
    def squeezed(tensors: Tensors, name: str) -> list[int] | None:
        return [size for size in tensors[name].shape if size != 1] if name in tensors else None

    for mismatch in found:
        sizes = squeezed(expected, mismatch.tensor)
        if mismatch.code != "shape-mismatch" or sizes is None:
            return None
        if sizes != squeezed(actual, mismatch.tensor):
            return None
    advice = "Check that the server keeps each output's shape, with its batch axis"
    return Diagnosis("An axis of size 1 is dropped or added", "", advice)


def _rows_moved(outputs: Sequence[_Output]) -> Diagnosis | None:
    # Class ids repeat, so they can fit more than one pattern. Floats decide where there are any.
    telling = [output for output in outputs if output.is_float] or outputs
    patterns = {_row_pattern(output) for output in telling}
    return patterns.pop() if len(patterns) == 1 else None


def _row_pattern(output: _Output) -> Diagnosis | None:
    want, got = output.want, output.got
    if not want.ndim or len(want) < 2:
        return None
    if output.close(want[::-1], got).all():
        return _REVERSED
    if output.close(want[:1], got).all():
        return _REPEATED
    if not output.is_float or len(want) > _PAIRED_ROWS:
        return None
    unused, repeats = set(range(len(want))), False
    for row in got:
        fitting = set(np.flatnonzero(output.close(want, row).reshape(len(want), -1).all(axis=1)))
        if not fitting:
            return None
        repeats = repeats or not fitting & unused
        unused.discard(min(fitting & unused, default=-1))
    return _REPEATED if repeats else _REORDERED


def _constant_factor(outputs: Sequence[_Output]) -> Diagnosis | None:
    if not all(output.is_float for output in outputs):
        return None
    first = max(outputs, key=lambda output: output.want.size)
    usable = np.isfinite(first.want) & (np.abs(first.want) > first.tolerance.atol)
    want, got = first.want[usable].astype(float), first.got[usable].astype(float)
    if not want.size or np.ptp(want) == 0:  # one value is always off by some factor
        return None
    factor = float(want @ got / (want @ want))
    if not factor or not all(o.close(o.want, o.got / factor).all() for o in outputs):
        return None
    advice = "Check the server's scaling of inputs and outputs, and its model's version"
    detail = f"{factor:.6g} times what was expected"
    return Diagnosis("The values are off by a constant factor", detail, advice)
