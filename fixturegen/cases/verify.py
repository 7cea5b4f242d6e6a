"""Runs a case: checks the outputs that were recorded, and computes the others."""

from collections.abc import Mapping

from msgspec import Struct

from fixturegen.core.errors import Fault
from fixturegen.core.mismatch import Mismatch
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Tolerance
from fixturegen.engines.base import Engine, EngineError
from fixturegen.engines.model import Model
from fixturegen.store.manifest import Verification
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
