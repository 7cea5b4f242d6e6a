"""Holds an export to the outputs that its framework gave."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fixturegen.convert.importing.examples import Feed
from fixturegen.core.case import Case
from fixturegen.core.errors import Fault
from fixturegen.core.tensor import Tensor
from fixturegen.core.tolerance import default_tolerance
from fixturegen.engines.base import EngineError
from fixturegen.engines.graph import Graph
from fixturegen.engines.runtime import Runtime
from fixturegen.tensors.arrays import from_array, to_array
from fixturegen.tensors.compare import compare_all

_UNTOUCHED = "Nothing was written"
_WRONG = "Try another --opset, and look for random or data-dependent code in the model"
_ONE_SIZE_ONLY = "The export is right for one size only, so make those axes fixed"


def named_case(graph: Any, feed: Feed, outputs: Sequence[Any]) -> Case:
    takes, gives = ([value.name for value in side] for side in (graph.input, graph.output))
    if not set(takes) <= set(feed.inputs) or len(set(gives)) != len(outputs):
        problem = (
            f"the export turns {takes} into {gives}, "
            f"but the source turns {list(feed.inputs)} into {len(outputs)} tensor(s)"
        )
        raise Fault("export-differs", problem, _UNTOUCHED)
    return Case(
        {name: from_array(feed.inputs[name]) for name in takes},
        dict(zip(gives, map(from_array, outputs), strict=False)),
    )


def verify(graph: Graph, cases: Sequence[Case], title: str, varies: Sequence[str]) -> float:
    """Require ONNX Runtime to match every recorded output. Returns the largest difference."""
    largest, runtime = 0.0, None
    for number, case in enumerate(cases):
        where = f" at {varies[number]}" if number else ""
        remedy = f"{_UNTOUCHED}. {_ONE_SIZE_ONLY if number else _WRONG}"
        try:
            runtime = runtime or Runtime(graph)
            actual = runtime.run(case.inputs, list(case.outputs))
        except EngineError as error:
            problem = f"ONNX Runtime cannot run the export{where}: {error}"
            raise Fault("export-unusable", problem, remedy) from error
        bounds = {name: default_tolerance(tensor.type) for name, tensor in case.outputs.items()}
        if mismatches := compare_all(case.outputs, actual, bounds):
            lines = [f"the export differs from {title}{where}", *(m.message for m in mismatches)]
            raise Fault("export-differs", "\n".join(lines), remedy, mismatches)
        largest = max(largest, *(_gap(want, actual[name]) for name, want in case.outputs.items()))
    return largest


def _gap(expected: Tensor, actual: Tensor) -> float:
    with np.errstate(invalid="ignore"):
        gaps = np.abs(to_array(expected) * 1.0 - to_array(actual) * 1.0)
    return float(np.max(gaps, initial=0.0, where=np.isfinite(gaps)))


def doubts(names: Sequence[str], cases: Sequence[Case]) -> Iterator[str]:
    for name in names:
        if name not in cases[0].inputs:
            yield f'the export does not use input "{name}", so it is left out'
    for name in cases[0].outputs:
        if not any(np.isfinite(to_array(case.outputs[name])).any() for case in cases):
            yield f'output "{name}" is empty or not finite, which proves little; use --input'
