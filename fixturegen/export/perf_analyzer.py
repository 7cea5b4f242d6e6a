"""The JSON that perf_analyzer takes as --input-data."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

import pybase64

from fixturegen.core.outcome import Report
from fixturegen.core.tensor import Tensors
from fixturegen.export.destination import Files
from fixturegen.export.models import Warnings, export_models, triton_case
from fixturegen.export.sources import Sources
from fixturegen.formats.stored import StoredModel
from fixturegen.formats.v2_tensors import raw_pieces
from fixturegen.tensors.spans import whole

_DYNAMIC = (
    "and perf_analyzer refuses validation data for it unless the server's config fixes its dims"
)


def export_perf_analyzer(
    out: str, dest: str, *, sources: Sources | None, only: Iterable[str], validation_data: bool
) -> Report:
    def files(name: str, versions: Sequence[StoredModel], warnings: Warnings) -> Files:
        for model in versions:
            version = model.served_as.version
            warnings += [
                (model, f'output "{port.name}" is {port}, {_DYNAMIC}')
                for port in model.signature.outputs
                if validation_data and not port.is_static
            ]
            with sources.graph(model) if sources else nullcontext():
                yield f"{name}{version and '@'}{version}.json", _document(model, validation_data)

    return export_models(out, dest, only, "perf-analyzer", files)


def _document(model: StoredModel, validation_data: bool) -> Iterator[bytes]:
    yield b'{"data": '
    yield from _steps(triton_case(model, fixture).inputs for fixture in model.fixtures)
    if validation_data:
        yield b',\n"validation_data": '
        yield from _steps(triton_case(model, fixture).outputs for fixture in model.fixtures)
    yield b"}\n"


def _steps(steps: Iterable[Tensors]) -> Iterator[bytes]:
    """One step at a time, so that only one case is in memory."""
    for index, tensors in enumerate(steps):
        step = {
            name: {
                "content": {
                    "b64": pybase64.b64encode_as_string(b"".join(map(whole, raw_pieces(tensor))))
                },
                "shape": tensor.shape or (1,),  # Triton has no rank 0
            }
            for name, tensor in tensors.items()
        }
        yield (b",\n" if index else b"[\n") + json.dumps(step).encode()
    yield b"\n]"
