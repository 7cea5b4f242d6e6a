"""Runs a stored request, so that --check does not depend on how inputs are made today."""

from fixturegen.core.case import Case, TensorCase
from fixturegen.core.errors import Fault
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Mismatch
from fixturegen.model.engine import EngineError
from fixturegen.model.onnx_model import Model
from fixturegen.store.manifest import CaseRecord
from fixturegen.tensors.compare import compare_all

_REMEDY = "Build it with --force, or widen its tolerance"


def unlifted(case: TensorCase, signature: Signature, undeclared: bool = False) -> TensorCase:
    """--scalars-as-1d stores a scalar as [1]. One of `undeclared` rank may have been either."""
    ports = (*signature.inputs, *signature.overridable, *signature.outputs)
    scalars = {p.name for p in ports if p.shape == () or (undeclared and p.shape is None)}

    def lowered(tensors: Tensors) -> Tensors:
        return {
            name: replace(tensor, shape=()) if name in scalars and tensor.shape == (1,) else tensor
            for name, tensor in tensors.items()
        }

    return Case(lowered(case.sample), lowered(case.answer))


def require_reproduced(model: Model, stored: TensorCase, record: CaseRecord) -> None:
    """Computed outputs differ in their last bits between CPUs, so the tolerance judges them."""
    signature = model.graph.signature
    mismatches = _mismatches(model, unlifted(stored, signature), record)
    if mismatches and _mismatches(model, unlifted(stored, signature, undeclared=True), record):
        problem = f"the model no longer computes the stored response: {mismatches[0].message}"
        raise Fault("stale", problem, _REMEDY, mismatches)


def _mismatches(model: Model, case: TensorCase, record: CaseRecord) -> tuple[Mismatch, ...]:
    try:
        engine = model.reference if record.verification == "reference" else model.runtime
        fresh = model.run(case.sample, engine)
    except EngineError as error:
        return (Mismatch("", "run-failed", str(error)),)
    kept = {n: t for n, t in case.answer.items() if record.outputs[n] == "computed"}
    fresh = {
        name: replace(fresh[name], shape=fresh[name].shape or tensor.shape[: tensor.size == 1])
        for name, tensor in kept.items()
    }
    return compare_all(kept, fresh, record.tolerance, case.sample)
