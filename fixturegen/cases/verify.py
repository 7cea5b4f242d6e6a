"""Runs a case: checks the outputs that were recorded, and computes the others."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from fixturegen.cases.model import Model
from fixturegen.core.errors import Fault
from fixturegen.core.mismatch import Mismatch
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Tolerance
from fixturegen.engines.base import Engine, EngineError
from fixturegen.tensors.compare import compare_all


class Verdict(Struct, frozen=True):
    verification: Literal["onnxruntime", "reference", "unavailable", "skipped"]
    computed: Tensors
    warnings: tuple[str, ...] = ()
    """Only a warning's first line is stored, so an engine's own words go on the second."""


class _Attempt(Struct, frozen=True):
    outputs: Tensors
    mismatches: tuple[Mismatch, ...] = ()
    error: EngineError | None = None

    @property
    def agrees(self) -> bool:
        return not (self.error or self.mismatches)

    @property
    def unimplemented(self) -> bool:
        return self.error is not None and self.error.unimplemented

    @property
    def detail(self) -> str:
        return str(self.error or "\n".join(mismatch.message for mismatch in self.mismatches))


def verify(
    model: Model, inputs: Tensors, recorded: Tensors, tolerance: Mapping[str, Tolerance]
) -> Verdict:
    def attempt(engine: Engine | EngineError) -> _Attempt:
        try:
            outputs = model.run(engine, inputs)
        except EngineError as error:
            return _Attempt({}, error=error)
        checked = {name: outputs[name] for name in recorded}
        return _Attempt(outputs, compare_all(recorded, checked, tolerance))

    first = attempt(model.runtime)
    if first.agrees:
        return Verdict("onnxruntime", first.outputs)
    loaded = not isinstance(model.runtime, EngineError)
    did = "gives other outputs" if first.mismatches else "cannot load the model"
    did = "fails on these inputs" if first.error and loaded else did
    complete = len(recorded) == len(model.graph.signature.tensor_outputs)
    # With nothing recorded, a second opinion can confirm nothing, so the refusal stands.
    if not recorded and loaded and not first.unimplemented:
        raise Fault("run-failed", f"ONNX Runtime {did}: {first.detail}", "Mend the inputs")
    second = attempt(model.reference)
    if second.agrees:
        role = "reproduces the recorded outputs" if recorded else "computed the outputs"
        warning = f"ONNX Runtime {did}; ONNX's reference evaluator {role}\n{first.detail}"
        return Verdict("reference", second.outputs, (warning,))
    if complete and first.unimplemented and second.unimplemented:
        warning = f"unverified: no engine here implements this model\n{first.detail}"
        return Verdict("unavailable", {}, (warning,))
    raise _refusal(did, first, second)


def _refusal(did: str, first: _Attempt, second: _Attempt) -> Fault:
    agreed = second.detail == first.detail
    other = "gives the same" if agreed else f"does not confirm the case either: {second.detail}"
    problem = f"ONNX Runtime {did}: {first.detail}\nONNX's reference evaluator {other}"
    if mismatches := first.mismatches or second.mismatches:
        remedy = "Record the outputs again, or add a [[tolerance]] or [[skip]] rule"
        return Fault(mismatches[0].code, problem, remedy, mismatches)
    if first.unimplemented:
        remedy = "Record every output, or name the operators' `library` in a [[model]] rule"
        return Fault("no-engine", problem, remedy)
    return Fault("run-failed", problem, "Mend the model or its inputs, or add a [[skip]] rule")
