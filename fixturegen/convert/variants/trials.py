"""Runs an edited model on its source's inputs: whether values fit, and how far outputs drift."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

from fixturegen.core.case import Case, TensorCase
from fixturegen.core.errors import Fault
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import BY_NAME, STRING, ElementType, Tensor, Tensors
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph, load_graph
from fixturegen.model.onnx_model import Model
from fixturegen.tensors.arrays import Array, dtype_of, from_array, to_array


def limits(element: ElementType) -> tuple[float, float]:
    """The lowest and the highest finite value."""
    if element.kind == "float":
        floats = ml_dtypes.finfo(dtype_of(element))  # type: ignore[no-untyped-call]
        return float(floats.min), float(floats.max)
    integers = ml_dtypes.iinfo(dtype_of(element))  # type: ignore[no-untyped-call]
    return int(integers.min), int(integers.max)


def require_fit(values: Array, element: ElementType, what: str) -> None:
    if element.kind not in ("float", "int", "uint") or values.dtype.kind in "Ob":
        return
    if values.dtype.kind not in "iu":
        values = values if values.dtype == np.float32 else values.astype(np.float64)
        if element.kind == "float":  # which has infinities and NaN of its own
            values = values[np.isfinite(values)]
    low, high = limits(element)
    for value in (values.min().item(), values.max().item()) if values.size else ():
        if not low <= value <= high:
            raise Fault(
                "overflow",
                f"{what} holds {value}, but {element.name} only spans {low} to {high}",
                f"This model cannot use {element.name} there: leave out that option",
            )


def converted(values: Array, element: ElementType, what: str) -> Array:
    require_fit(values, element, what)
    return values.astype(dtype_of(element))


def saved(model: onnx.ModelProto, *path: str | Path) -> Graph:
    onnx.save(model, file := os.path.join(*path))
    return load_graph(file)


@dataclass(frozen=True)
class Trials:
    source: Model
    scratch: str
    cases: Mapping[str, TensorCase]

    def run(self, graph: Graph, outputs: Sequence[str]) -> dict[str, TensorCase]:
        """The cases, with inputs of this graph's types and its own outputs."""
        model, cases = Model(self.source.found, self.source.config, graph), {}
        for name, case in self.cases.items():
            inputs = _inputs_for(graph.signature, case.sample, name)
            if isinstance(runtime := model.for_case(name).runtime, EngineError):
                raise runtime
            cases[name] = Case(inputs, runtime.run(inputs, outputs))
        return cases

    def require_fit(
        self, model: onnx.ModelProto, values: Sequence[str], element: ElementType
    ) -> None:
        """Refuse if one of these values, which may lie inside the graph, is ever out of range."""
        if not values:
            return
        probe = onnx.ModelProto()
        probe.CopyFrom(model)
        for name in sorted(set(values) - {value.name for value in model.graph.output}):
            probe.graph.output.add(name=name)
        for case_name, case in self.run(saved(probe, self.scratch, "probe.onnx"), values).items():
            for name, tensor in case.answer.items():
                require_fit(to_array(tensor), element, f'in {case_name}, "{name}"')


def _inputs_for(signature: Signature, inputs: Tensors, case: str) -> Tensors:
    types = {port.name: port.type for port in (*signature.inputs, *signature.overridable)}
    result = dict(inputs)
    for name, tensor in inputs.items():
        if (wanted := types.get(name)) and wanted != tensor.type.name:
            what = f'in {case}, input "{name}"'
            result[name] = from_array(converted(to_array(tensor), BY_NAME[wanted], what))
    return result


@dataclass(frozen=True)
class OutputDrift:
    drift: float
    """For floats, the largest difference over the source's largest magnitude.

    For all else, such as class ids, where near is no better than far, the share that differs.
    """
    largest_difference: float

    def __str__(self) -> str:
        return f"drift {self.drift:.2g}, largest difference {self.largest_difference:.2g}"


def measure(source: Tensor, variant: Tensor, what: str) -> OutputDrift:
    if source.shape != variant.shape:
        problem = f"{what} is {variant}, but the source gives {source}"
        raise Fault("drift", problem, "No --max-drift allows that: try fewer changes")
    if not source.size:
        return OutputDrift(0.0, 0.0)
    want, got = to_array(source), to_array(variant)
    if STRING in (source.type, variant.type):
        return OutputDrift(float(np.mean(want != got)), 0.0)
    if not source.type.inexact:
        gap = np.abs(want.astype(np.float64) - got.astype(np.float64))
        return OutputDrift(float(np.mean(want != got)), float(gap.max()))
    wide = np.complex128 if source.type.kind == "complex" else np.float64
    want, got = want.astype(wide).reshape(-1), got.astype(wide).reshape(-1)
    finite = np.isfinite(want) & np.isfinite(got)
    if (wrong := ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got))).any():
        problem = f"{what} holds {got[wrong][0]} where the source gives {want[wrong][0]}"
        raise Fault("overflow", problem, "A value does not fit its new type: try fewer changes")
    largest = float(np.abs(want[finite] - got[finite]).max(initial=0))
    peak = float(np.abs(want[finite]).max(initial=0))
    return OutputDrift(largest / (peak or largest or 1), largest)
