"""The JSON that perf_analyzer takes as --input-data."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

import pybase64

from fixturegen.core.outcome import Report
from fixturegen.core.tensor import Tensors
from fixturegen.export.destination import Files
from fixturegen.export.served import Model, export_models
from fixturegen.export.sources import Sources
from fixturegen.formats.v2_tensors import raw_pieces
from fixturegen.tensors.spans import whole


def export_perf_analyzer(
    out: str, dest: str, *, sources: Sources | None, only: Iterable[str], validation_data: bool
) -> Report:
    def files(name: str, versions: Sequence[Model]) -> Files:
        for model in versions:
            version = model.manifest.served_as.version
            with sources.graph(model) if sources else nullcontext():
                yield f"{name}{version and '@'}{version}.json", _document(model, validation_data)

    return export_models(out, dest, only, "perf-analyzer", files)


def _document(model: Model, validation_data: bool) -> Iterator[bytes]:
    yield b'{"data": '
    yield from _steps(model.case(fixture).inputs for fixture in model.fixtures)
    if validation_data:
        model.warnings += [
            f'output "{port.name}" is {port}, and perf_analyzer refuses validation data for it '
            "unless the server's config fixes its dims"
            for port in model.manifest.signature.tensor_outputs
            if not port.is_static
        ]
        yield b',\n"validation_data": '
        yield from _steps(model.case(fixture).outputs for fixture in model.fixtures)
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
