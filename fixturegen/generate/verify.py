"""Runs a case: checks the outputs that were recorded, and computes the others."""

import math
from collections.abc import Mapping

from msgspec import Struct

from fixturegen.core.case import Case, TensorCase
from fixturegen.core.errors import Fault
from fixturegen.core.limits import MESSAGE_BYTES
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import BY_NAME, Tensors, describe
from fixturegen.core.tolerance import Mismatch, Tolerance
from fixturegen.model.engine import Engine, EngineError
from fixturegen.model.onnx_model import Model
from fixturegen.store.manifest import CaseRecord, Verification
from fixturegen.tensors.arrays import flat_pieces
from fixturegen.tensors.compare import compare_all


class Verdict(Struct, frozen=True):
    verification: Verification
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
    model: Model,
    inputs: Tensors,
    recorded: Tensors,
    tolerance: Mapping[str, Tolerance],
    doubt: Fault | None,
) -> Verdict:
    def attempt(engine: Engine | EngineError) -> _Attempt:
        try:
            outputs = model.run(inputs, engine)
        except EngineError as error:
            return _Attempt({}, error=error)
        checked = {name: outputs[name] for name in recorded}
        return _Attempt(outputs, compare_all(recorded, checked, tolerance, inputs))

    first = attempt(model.runtime)
    if first.agrees:
        weak = (_too_small(name, recorded, first.outputs, tolerance) for name in recorded)
        return Verdict("onnxruntime", first.outputs, tuple(filter(None, weak)))
    if doubt:
        raise doubt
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


def _too_small(
    name: str, recorded: Tensors, computed: Tensors, tolerance: Mapping[str, Tolerance]
) -> str | None:
    """A warning if the output passed only because all of it lies below atol."""
    given, limit = recorded[name], tolerance[name]
    if not given.type.inexact or limit.compare != "values" or limit.any_row_order:
        return None
    if limit.mask or limit.max_differing or limit.min_cosine:
        return None
    scale = gap = 0.0
    for ours, theirs in zip(flat_pieces(given), flat_pieces(computed[name]), strict=True):
        if not (abs(ours[0]) < limit.atol and (largest := float(abs(ours).max())) < limit.atol):
            return None
        scale, gap = max(scale, largest), max(gap, float(abs(ours - theirs).max()))
    if gap <= limit.rtol * scale:
        return None
    return (
        f'weak-fixture: recorded output "{name}" passes only because it lies wholly below atol '
        f"{limit.atol:g}\nIt reaches {scale:.2g}, and the model's differs by {gap:.2g}. "
        "Record it again, or set a smaller atol in a [[tolerance]] rule"
    )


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


def require_small_outputs(signature: Signature, inputs: Tensors) -> None:
    """An axis whose size neither the graph nor the inputs give may be empty, and counts as that."""
    sizes: dict[str, int] = {}
    for port in signature.inputs:
        if port.shape and port.name in inputs:
            for dim, size in zip(port.shape, inputs[port.name].shape, strict=False):
                if isinstance(dim, str):
                    sizes[dim] = min(size, sizes.get(dim, size))
    outputs = []
    for port in signature.outputs:
        if port.shape and port.type in BY_NAME:
            shape = [dim if isinstance(dim, int) else sizes.get(dim or "", 0) for dim in port.shape]
            outputs.append((BY_NAME[port.type].byte_size(math.prod(shape)), port.name, shape, port))
    if (total := sum(output[0] for output in outputs)) > MESSAGE_BYTES:
        _, name, shape, port = max(outputs, key=lambda output: output[0])
        raise Fault(
            "too-large",
            f'the response would have {total:,} bytes, as "{name}" is declared to be '
            f"{describe(port.type or '', shape)}, and a protobuf message must stay under 2 GiB",
            "Use smaller inputs or `dims`, mend a wrong declaration, or add a [[skip]] rule",
        )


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
    """Runs the stored request, so that --check does not depend on how inputs are made today.

    Computed outputs differ in their last bits between CPUs, so the tolerance judges them.
    """
    signature = model.graph.signature
    mismatches = _mismatches(model, unlifted(stored, signature), record)
    if mismatches and _mismatches(model, unlifted(stored, signature, undeclared=True), record):
        problem = f"the model no longer computes the stored response: {mismatches[0].message}"
        raise Fault("stale", problem, "Build it with --force, or widen its tolerance", mismatches)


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
