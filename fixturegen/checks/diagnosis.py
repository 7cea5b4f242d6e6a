"""Explains a failed request: the pattern in a wrong reply, or what the server declares."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fixturegen.checks.calls import Call, Finding, Pattern
from fixturegen.checks.client import served_as
from fixturegen.checks.server import Server
from fixturegen.core.errors import Fault
from fixturegen.core.secrets import masked_url
from fixturegen.core.signature import Port
from fixturegen.core.structs import replace
from fixturegen.core.tensor import STRING, Tensor, Tensors
from fixturegen.core.tolerance import Mismatch, Tolerance
from fixturegen.protocols import protocol_named
from fixturegen.protocols.expectation import Expectation
from fixturegen.store.fixtures import record_of
from fixturegen.tensors.arrays import Array, to_array, widened
from fixturegen.tensors.compare import compare
from fixturegen.transport.base import Reply
from fixturegen.transport.refusals import Blocked, is_about_size

_PORTS_SHOWN = 12
_PAIRED_ROWS = 64
_SWAPPED_OUTPUTS = 16
_BATCHES = "Check how the server puts a batch together and takes it apart"


_ZEROS = Pattern("The values are all zeros", "", "Check that the server fills its output buffers")
_REVERSED = Pattern("The rows are in reverse order", "", _BATCHES)
_REPEATED = Pattern("A row is repeated in place of others", "", _BATCHES)
_REORDERED = Pattern("Rows are swapped", "", _BATCHES)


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


def explained(server: Server, call: Call, lead: str = "") -> Finding:
    """The finding for a request that failed. `lead` goes before the fault's own words."""
    fault, reply, client = call.faults[0], call.wrong_reply, server.client
    problem, remedy, pattern, diagnosis = fault.problem, fault.remedy, Pattern(), None
    judged = fault.mismatches and not isinstance(fault, Blocked)
    if reply and judged and isinstance(expected := call.expected, Expectation):
        pattern = _pattern(server, call, expected, reply, fault.mismatches)
        encoding = call.encoding_of(reply)
        coarser = expected.precision_advice(reply.body, encoding, reply.headers)
        if coarser and not pattern.cause:
            remedy, diagnosis = coarser, "precision"
    elif reply and reply.status == 404 and (prefix := client.address.prefix):
        problem += f"\nThe URL's path, {masked_url(prefix)}, goes before each fixture's own path. "
        problem += "Should the URL be the server's root?"
    elif reply and reply.refusal and not isinstance(fault, Blocked) and not is_about_size(reply):
        problem += _beside_metadata(call)
    problem = f"{lead}\n{problem}" if lead else problem
    fault = type(fault)(fault.code, problem, remedy, fault.mismatches)
    finding = Finding.failed(call.fixture, call.exchange, fault)
    return replace(finding, compared=call.compared, pattern=pattern, diagnosis=diagnosis)


def _beside_metadata(call: Call) -> str:
    """Lines to follow a refusal, each after a line break. None if the server tells nothing."""
    form, client = protocol_named(call.exchange.format), call.client
    model = served_as(client.config, call.fixture)
    declared = client.ask(form.metadata(model, client.address.is_grpc))
    if not declared or not declared.inputs:
        return ""
    try:
        ours = form.stored_case(call.fixture)
    except (Fault, ValueError):
        return ""
    rows = [
        *_ports("input", ours.sample, declared.inputs),
        *_ports("output", ours.answer, [p for p in declared.outputs if p.name in ours.answer]),
    ]
    rows.sort(key=lambda row: row[0])
    lines = [f"{' ' if fits else '!'} {client.address.quoted(text)}" for fits, text in rows]
    more = [f"  ... and {len(rows) - _PORTS_SHOWN:,} more"] if len(rows) > _PORTS_SHOWN else []
    title = "Its metadata fits the request:" if rows[0][0] else "Its metadata differs at each `!`:"
    return "\n".join(["", title, *lines[:_PORTS_SHOWN], *more])


def _ports(role: str, ours: Tensors, declared: Sequence[Port]) -> Iterator[tuple[bool, str]]:
    theirs = {port.name: port for port in declared}
    for name in {**ours, **theirs}:
        tensor, port = ours.get(name), theirs.get(name)
        text = f'{role} "{name}": the server has {port or "none"}, we have {tensor or "none"}'
        if tensor and port and (tensor.shape, port.shape) == ((), (1,)):
            text += " (build with --scalars-as-1d)"
        yield bool(tensor and port and port.takes(tensor)), text


def _pattern(
    server: Server, call: Call, expected: Expectation, reply: Reply, found: Sequence[Mismatch]
) -> Pattern:
    actual: dict[str, Tensor] = {}
    with suppress(ValueError):  # a format without types may find no tensors in a wrong reply
        actual |= expected.decode(reply.body, call.encoding_of(reply), reply.headers)
    alike = {name for name, got in actual.items() if str(got) == str(expected.outputs.get(name))}
    wrong = [m for m in found if m.code == "value-mismatch" and m.tensor in alike]
    outputs = [
        _Output(_wide(expected.outputs[name]), _wide(actual[name]), expected.tolerances[name])
        for name in (mismatch.tensor for mismatch in wrong)
    ]
    rows = _wrong_rows(len(record_of(call.fixture).provenance), wrong, outputs)
    only_values = len(wrong) == len(found)
    # One wrong class id fits any pattern by chance.
    if only_values and all(o.want.size == 1 and not o.is_float for o in outputs):
        return Pattern(rows=rows)
    with np.errstate(all="ignore"):
        pattern = (
            (only_values and _all_zeros(outputs))
            or _another_reply(server, call, reply, actual)
            or _outputs_swapped(expected, actual, found)
            or _axis_of_one(expected.outputs, actual, found)
            or (only_values and (_rows_moved(outputs) or _constant_factor(outputs)))
        )
    return replace(pattern or Pattern(), rows=rows)


def _another_reply(server: Server, own: Call, reply: Reply, actual: Tensors) -> Pattern | None:
    for other in server.tensors.other_answers(own):
        # Comparing tensors first saves decoding the reply for each.
        if other.fixture.case == own.fixture.case or (actual and other.compare(actual)):
            continue
        if not other.mismatches(reply.body, own.encoding_of(reply), reply.headers):
            advice = "Check the server's cache, its batching, and that it uses every input"
            detail = f'that of "{other.fixture.case}"'
            return Pattern("The reply is another case's", detail, advice, needs_others=True)
    return None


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


def _all_zeros(outputs: Sequence[_Output]) -> Pattern | None:
    return None if any(output.got.astype(bool).any() for output in outputs) else _ZEROS


def _outputs_swapped(
    expected: Expectation, actual: Tensors, found: Sequence[Mismatch]
) -> Pattern | None:
    names = [m.tensor for m in found if m.tensor in actual and m.tensor in expected.outputs]
    for one in names[:_SWAPPED_OUTPUTS]:
        limit = replace(expected.tolerances[one], mask=None, compare="values")
        for other in names[:_SWAPPED_OUTPUTS]:
            if one != other and not compare(one, expected.outputs[one], actual[other], limit):
                advice = "Check that the server maps outputs by name, not by position"
                return Pattern("Outputs are swapped", f'"{one}" came as "{other}"', advice)
    return None


def _axis_of_one(expected: Tensors, actual: Tensors, found: Sequence[Mismatch]) -> Pattern | None:
    def squeezed(tensors: Tensors, name: str) -> list[int] | None:
        return [size for size in tensors[name].shape if size != 1] if name in tensors else None

    for mismatch in found:
        sizes = squeezed(expected, mismatch.tensor)
        if mismatch.code != "shape-mismatch" or sizes is None:
            return None
        if sizes != squeezed(actual, mismatch.tensor):
            return None
    advice = "Check that the server keeps each output's shape, with its batch axis"
    return Pattern("An axis of size 1 is dropped or added", "", advice)


def _rows_moved(outputs: Sequence[_Output]) -> Pattern | None:
    # Class ids repeat, so they can fit more than one pattern. Floats decide where there are any.
    telling = [output for output in outputs if output.is_float] or outputs
    patterns = {_row_pattern(output) for output in telling}
    return patterns.pop() if len(patterns) == 1 else None


def _row_pattern(output: _Output) -> Pattern | None:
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


def _constant_factor(outputs: Sequence[_Output]) -> Pattern | None:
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
    return Pattern("The values are off by a constant factor", detail, advice)
