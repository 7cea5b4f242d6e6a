"""A batch of more rows than servers commonly allow, made from known rows."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from fixturegen.checks.calls import Call, Finding, calls_of, play
from fixturegen.checks.diagnosis import explained
from fixturegen.checks.server import Server
from fixturegen.core.case import Case, TensorCase
from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.outcome import Outcome
from fixturegen.core.structs import replace
from fixturegen.protocols.services.base import is_service, service_case
from fixturegen.protocols.stored import stored_case
from fixturegen.store.fixtures import Unit, manifest_of, record_of
from fixturegen.tensors.arrays import take_rows
from fixturegen.transport.refusals import is_stated_limit, lacks_fixture

NAME = "many_rows"
_ROWS = (17, 33, 65, 129, 257)
"""Each is just past a usual limit. They go up in steps, so that a slow server gets no more."""
MOST_BYTES = 32 * 2**20
"""Of a request with its reply, in the rounds that follow the stored cases."""
_SLOW_SECONDS = 2


def many_rows(server: Server, units: Sequence[Unit]) -> Iterator[Finding]:
    passed = server.passed()
    for folder in dict.fromkeys(unit.folder for unit in units):
        calls = (dialogues[-1][0] for dialogues in passed.get(folder, ()))
        known = [(call, case) for call in calls if (case := _rows_of(call))]
        if known:  # the one with the smallest rows, of those that have several
            call, case = min(known, key=lambda pair: (_count(*pair) < 2, _row_bytes(*pair)))
            yield from _growing(server, call, case)


def _growing(server: Server, source: Call, case: TensorCase) -> Iterator[Finding]:
    name, taken = f"{source.fixture.model}/{NAME}", _count(source, case)
    most = manifest_of(source.fixture).signature.max_batch_size or _ROWS[-1]
    sizes = sorted({min(rows, most, MOST_BYTES // _row_bytes(source, case)) for rows in _ROWS})
    notes, call = tuple[str, ...](), None
    for rows in (rows for rows in sizes if rows > _count(source, case)):
        if not (call := remixed(server, source, rows)):
            return
        gone = None
        try:
            play([call])
        except EnvironmentFault as fault:
            gone = fault
        if call.declined:
            notes = (call.declined,)
            break
        reply = call.wrong_reply
        if reply and lacks_fixture(reply):
            return
        if (
            reply
            and is_stated_limit(reply)
            and rows > (manifest_of(call.fixture).signature.max_batch_size or 0)
        ):
            notes = (f"the server takes {taken} rows, and refuses {rows}: {reply.refusal}",)
            break
        if call.faults:
            lead = f"{source.id} is right with {taken} rows, and wrong with {rows} of those rows"
            finding = explained(server, call, lead)
            outcome = replace(finding.outcome, id=name)
            yield replace(finding, outcome=outcome, check=NAME, diagnosis="batch-size")
            if gone:
                raise gone
            return
        taken = rows
        if call.seconds[0] > _SLOW_SECONDS:
            break
    if call:
        outcome = Outcome(name, "passed", message=f"{taken} rows", notes=notes)
        yield Finding(source.fixture, source.exchange, outcome, check=NAME)


def remixed(server: Server, source: Call, rows: int | None = None) -> Call | None:
    """A request of rows that are picked from a case's. A server that caches has not seen it."""
    if not (case := _rows_of(source)) or not (axes := record_of(source.fixture).batch_axes):
        return None
    count, chance = _count(source, case), random.Random(None if server.caches(source) else 0)
    picks = chance.choices(range(count), k=rows or count)
    if is_service(source.fixture):
        own = service_case(source.fixture)
        items, answers = (tuple(part[at] for at in picks) for part in (own.sample, own.answer))
        mixed: Case[Any, Any] = Case(items, answers)
    else:
        mixed = Case(
            take_rows(case.sample, axes.inputs, picks), take_rows(case.answer, axes.outputs, picks)
        )
    with suppress(Fault):  # such as a body of texts, or a rule that is no longer there
        fixture = server.made(source.fixture, lambda: mixed, source.exchange.format)
        return calls_of(server.client, fixture, source.exchange.format).get(source.exchange.request)
    return None


def _rows_of(call: Call) -> TensorCase | None:
    """Its case, if the build has found that each row is answered on its own."""
    record = record_of(call.fixture)
    if not record.batch_axes or record.turn:
        return None
    case = stored_case(call.fixture, call.exchange.format)
    return case if record.batch_axes.inputs.keys() <= case.sample.keys() else None


def _count(call: Call, case: TensorCase) -> int:
    axes = record_of(call.fixture).batch_axes
    name, axis = next(iter(axes.inputs.items())) if axes else ("", 0)
    return case.sample[name].shape[axis]


def _row_bytes(call: Call, case: TensorCase) -> int:
    tensors = (*case.sample.values(), *case.answer.values())
    size = sum(len(tensor.data) + sum(map(len, tensor.strings)) for tensor in tensors)
    return size // _count(call, case) + 1
