"""Turns a draft into a case: checks the outputs that it has, and computes the others."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from fixturegen.core.case import BatchAxes, Case, TensorCase, Turn
from fixturegen.core.errors import Fault
from fixturegen.core.signature import Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Comparison, Tolerance, default_tolerance
from fixturegen.generate.context import BuildContext
from fixturegen.generate.drafts import CaseRules, Draft
from fixturegen.generate.tolerances import tolerances
from fixturegen.generate.verify import Verdict, require_small_outputs, verify
from fixturegen.model.engine import EngineError
from fixturegen.model.onnx_model import Model
from fixturegen.model.randomness import varying_outputs
from fixturegen.protocols.base import require_sendable
from fixturegen.store.manifest import Verification
from fixturegen.tensors.compare import compare_all


class VerifiedCase(Struct, frozen=True):
    """A case, and what else its record keeps."""

    case: TensorCase
    signature: Signature
    verification: Verification
    warnings: list[str]
    batch_axes: BatchAxes | None = None


def make_case(
    context: BuildContext, draft: Draft, rules: CaseRules, *, measure: bool = True
) -> VerifiedCase:
    """Without `context.verify`, the model runs only if there are outputs to compute.

    Whenever it runs, the tolerances are measured, unless `measure` is off.
    """
    model, check = context.model.for_case(draft.name), context.verify
    inputs, recorded = {**draft.inputs, **draft.unsent}, draft.recorded
    real = bool(recorded) or not {"recorded", "data"}.isdisjoint(draft.origins.values())
    signature, warnings = (model.signature, []) if check or not real else model.unverified_signature
    ports = signature.tensor_outputs
    wanted = [rule.output for rule in rules.tolerance_rules if rule.output]
    warnings = [*warnings, *rules.unknown("output", wanted, [port.name for port in ports])]
    # Refuse now what could not be written, before an engine loads it.
    require_sendable("request", [tensor.data for tensor in inputs.values()])
    require_sendable("response", [tensor.data for tensor in recorded.values()])
    warnings += model.warnings + draft.warnings
    warnings += [
        f'output "{port.name}" is left out: no protocol carries a {port.kind}'
        + (f"\n{remedy}" if (remedy := model.graph.zipmap_remedy(port.name)) else "")
        for port in signature.outputs
        if not port.is_tensor
    ]
    absent = [port for port in ports if port.name not in recorded]
    if absent and not draft.computed:
        require_small_outputs(replace(signature, outputs=tuple(absent)), inputs)
    if recorded:
        warnings += [f'output "{port.name}" was not recorded, so it is computed' for port in absent]

    varying = varying_outputs(model.graph, inputs) if model.is_random else {}
    verdict = Verdict("skipped", {})
    measured = dict(draft.measured or {})
    runs = check or bool(absent or draft.doubt)
    calibration = context.calibration if measure and (runs or draft.computed) else None
    if calibration and runs and not draft.is_probe:
        noise = calibration.of_given(model, inputs, draft.computed, varying)
        measured, warnings = dict(noise.tolerance), [*warnings, *noise.warnings]
    if draft.computed and model.engine is model.runtime:
        verdict = Verdict("onnxruntime", draft.computed)
    elif runs:
        limits = tolerances(recorded, rules.tolerance_rules, varying, _wider(recorded, measured))
        verdict = verify(model, inputs, recorded, limits, draft.doubt)
    computed = {port.name: verdict.computed[port.name] for port in absent}
    warnings += _against_declaration(absent, computed, real)
    if computed and verdict.verification == "onnxruntime" and not draft.computed:
        varying = _differing_on_rerun(model, inputs, computed, varying) | varying
    outputs = {port.name: recorded.get(port.name) or computed[port.name] for port in ports}
    if recorded and verdict.verification != "onnxruntime":
        measured = {}  # they were measured on ONNX Runtime's outputs, and these are others
    if calibration and verdict.computed:
        measured |= calibration.of_recorded(measured, recorded, verdict.computed)
        measured |= calibration.of_random(inputs, outputs, varying)
    tolerance = tolerances(outputs, rules.tolerance_rules, varying, measured)
    if rules.tolerance_rules and (misfits := compare_all(outputs, outputs, tolerance, inputs)):
        raise Fault(misfits[0].code, misfits[0].message)
    alone = Turn(draft.name, 0, True) if model.takes_sequences else None
    case: TensorCase = Case(
        draft.inputs, outputs, draft.purpose, tolerance, draft.texts, draft.turn or alone
    )
    warnings += verdict.warnings
    return VerifiedCase(case, signature, verdict.verification, warnings, draft.batch_axes)


def _against_declaration(ports: Sequence[Port], computed: Tensors, real: bool) -> Iterator[str]:
    """Another shape than is declared gives a warning, and another type a Fault."""
    for port in ports:
        problem = f'the model computes {computed[port.name]} for "{port.name}", but declares {port}'
        if not port.takes_type(computed[port.name]):
            raise Fault("type-mismatch", problem, "Record the outputs, or add a [[skip]] rule")
        if real and not port.takes(computed[port.name]):  # synthesis has warned
            yield problem


def _wider(recorded: Tensors, measured: Mapping[str, Tolerance]) -> dict[str, Tolerance]:
    """A recording passes within its type's tolerance, or within a large output's noise."""
    wider = {}
    for name in recorded.keys() & measured.keys():
        limit, usual = measured[name], default_tolerance(recorded[name].type).atol
        if limit.atol > usual or limit.statistics:
            wider[name] = replace(limit, columns=tuple(max(usual, c) for c in limit.columns))
    return wider


def _differing_on_rerun(
    model: Model, inputs: Tensors, computed: Tensors, known: dict[str, Comparison]
) -> dict[str, Comparison]:
    """Catches randomness that the graph does not show, such as a custom operator's."""
    try:
        again = model.run(inputs)
    except EngineError as error:
        problem = f"ONNX Runtime fails on a second run of the same inputs: {error}"
        raise Fault("run-failed", problem, "Mend the model, or add a [[skip]] rule") from error
    limits = tolerances(computed, (), known)
    return {
        mismatch.tensor: "shape" if mismatch.code == "value-mismatch" else "rank"
        for mismatch in compare_all(computed, {name: again[name] for name in computed}, limits)
    }
