"""The JSON that perf_analyzer takes as --input-data."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby

import pybase64

from fixturegen.commands.export.destination import Files
from fixturegen.commands.export.run import Warnings, export_models, triton_case
from fixturegen.commands.export.sources import Sources
from fixturegen.core.case import TensorCase
from fixturegen.core.errors import Fault
from fixturegen.core.outcome import Report
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.protocols.stored import StoredModel
from fixturegen.protocols.v2_tensors import raw_pieces
from fixturegen.store.fixtures import Fixture, record_of
from fixturegen.tensors.spans import whole

_DYNAMIC = (
    "and perf_analyzer refuses validation data for it unless the server's config fixes its dims"
)


def export_perf_analyzer(
    out: str,
    dest: str,
    *,
    zoo: str | None,
    config: str | None,
    only: Iterable[str],
    validation_data: bool,
) -> Report:
    sources = Sources(out, zoo, config) if zoo else None

    def files(name: str, versions: Sequence[StoredModel], warnings: Warnings) -> Files:
        for model in versions:
            version, built = model.served_as.version, model.manifest.maker == "build"
            warnings += [
                (model, f'output "{port.name}" is {port}, {_DYNAMIC}')
                for port in model.signature.outputs
                if validation_data
                and not replace(port, shape=port.shape and port.shape[_batched(model) :]).is_static
            ]
            with sources.proven(model) if sources and built else nullcontext():
                yield f"{name}{version and '@'}{version}.json", _document(model, validation_data)

    report = export_models(out, dest, only, "perf-analyzer", files)
    if zoo or not config:
        return report
    warning = "--config is not read without --zoo, as its rules only choose among a zoo's models"
    return replace(report, warnings=(*report.warnings, warning))


def _batched(model: StoredModel) -> bool:
    """If so, perf_analyzer makes the batches itself, of steps that are one row each."""
    return bool(model.signature.max_batch_size)


def _document(model: StoredModel, validation_data: bool) -> Iterator[bytes]:
    yield b'{"data": '
    yield from _side(model, lambda case: case.sample)
    if validation_data:
        yield b',\n"validation_data": '
        yield from _side(model, lambda case: case.answer)
    yield b"}\n"


def _side(model: StoredModel, side: Callable[[TensorCase], Tensors]) -> Iterator[bytes]:
    """One step at a time, so that only one case is in memory."""

    def steps(fixtures: Iterable[Fixture]) -> Iterator[bytes]:
        cases = (side(triton_case(model, fixture)) for fixture in fixtures)
        rows = (row for case in cases for row in (_rows(case) if _batched(model) else [case]))
        return _listed([_step(row)] for row in rows)

    return _listed(map(steps, _sequences(model))) if model.keeps_state else steps(model.fixtures)


def _sequences(model: StoredModel) -> Iterator[list[Fixture]]:
    for name, group in groupby(model.in_order(), lambda f: (t := record_of(f).turn) and t.sequence):
        fixtures = list(group)
        if (last := record_of(fixtures[-1]).turn) and last.index >= len(fixtures):
            problem = f'the sequence "{name}" of {model.id} lacks a request before its last'
            raise Fault("no-fixtures", problem, "Select all its cases with --only")
        yield fixtures


def _listed(items: Iterable[Iterable[bytes]]) -> Iterator[bytes]:
    yield b"["
    for index, item in enumerate(items):
        yield b",\n" if index else b"\n"
        yield from item
    yield b"\n]"


def _rows(tensors: Tensors) -> Iterator[Tensors]:
    count = min((tensor.shape[0] for tensor in tensors.values() if tensor.shape), default=1)
    for index in range(count):
        yield {name: _row(tensor, index, count) for name, tensor in tensors.items()}


def _row(tensor: Tensor, index: int, count: int) -> Tensor:
    def part(length: int) -> slice:
        return slice(length // count * index, length // count * (index + 1))

    data, strings = memoryview(whole(tensor.data)), tensor.strings
    return Tensor(tensor.type, tensor.shape[1:], data[part(len(data))], strings[part(len(strings))])


def _step(tensors: Tensors) -> bytes:
    step = {
        name: {
            "content": {
                "b64": pybase64.b64encode_as_string(b"".join(map(whole, raw_pieces(tensor))))
            },
            "shape": tensor.shape or (1,),  # Triton has no rank 0
        }
        for name, tensor in tensors.items()
    }
    return json.dumps(step).encode()
