"""Makes one case from its recipe."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from fixturegen.cases.bind import bind, require_fit
from fixturegen.cases.model import Model
from fixturegen.cases.recipe import Recipe
from fixturegen.cases.tolerances import tolerances
from fixturegen.cases.verify import Verdict, verify
from fixturegen.config.rules import ModelRule
from fixturegen.core.case import Case
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, nearest, suggestion
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Comparison, Tolerance
from fixturegen.engines.base import EngineError
from fixturegen.engines.randomness import varying_outputs
from fixturegen.formats.base import require_sendable
from fixturegen.tensors.compare import compare_all


class Made(Struct, frozen=True):
    case: Case
    signature: Signature
    input_origins: dict[str, Literal["recorded", "synthetic", "configured"]]
    output_origins: dict[str, Literal["recorded", "computed"]]
    tolerance: dict[str, Tolerance]
    verification: Literal["onnxruntime", "reference", "unavailable", "skipped"]
    warnings: list[str]


def make_case(model: Model, model_id: str, folder: str, recipe: Recipe, *, check: bool) -> Made:
    """Without `check`, the model runs only if there are outputs to compute."""
    model.start_case()
    source = recipe.source
    will_run = check or isinstance(source, int)
    signature, warnings = (model.signature(), []) if will_run else model.unverified_signature
    ports = signature.tensor_outputs
    wanted = [rule.output for rule in recipe.tolerance_rules if rule.output]
    warnings = warnings + _unknown("output", wanted, [port.name for port in ports], recipe)
    recorded: Tensors = {}
    origins: dict[str, Literal["recorded", "synthetic", "configured"]]
    if isinstance(source, int):
        inputs, more = _synthesise(model, model_id, source, recipe, signature)
        origins = {n: "configured" if n in recipe.rule.inputs else "synthetic" for n in inputs}
    else:
        bound = bind(folder, source, signature)
        inputs, recorded, more = bound.inputs, bound.outputs, bound.warnings
        origins = dict.fromkeys(inputs, "recorded")
    warnings += more
    # Refuse now what could not be written, before an engine loads it.
    require_sendable("request", [tensor.data for tensor in inputs.values()])
    require_sendable("response", [tensor.data for tensor in recorded.values()])
    warnings += [
        f'output "{port.name}" is left out: no protocol carries a {port.kind}'
        for port in signature.outputs
        if not port.is_tensor
    ]
    absent = [port for port in ports if port.name not in recorded]
    if recorded:
        warnings += [f'output "{port.name}" was not recorded, so it is computed' for port in absent]

    varying = varying_outputs(model.graph, inputs) if model.is_random else {}
    verdict = Verdict("skipped", {})
    if check or absent:
        limits = tolerances(recorded, recipe.tolerance_rules, varying)
        verdict = verify(model, inputs, recorded, limits)
    computed = {port.name: verdict.computed[port.name] for port in absent}
    for port in absent:
        problem = f'the model computes {computed[port.name]} for "{port.name}", but declares {port}'
        if not port.takes_type(computed[port.name]):
            raise Fault("type-mismatch", problem, "Record the outputs, or add a [[skip]] rule")
        if not (port.takes(computed[port.name]) or isinstance(source, int)):  # synthesis has warned
            warnings.append(problem)
    if computed and verdict.verification == "onnxruntime":
        varying = _differing_on_rerun(model, inputs, computed, varying) | varying
    outputs = {port.name: recorded.get(port.name) or computed[port.name] for port in ports}
    return Made(
        Case(inputs, outputs),
        signature,
        origins,
        {name: "recorded" if name in recorded else "computed" for name in outputs},
        tolerances(outputs, recipe.tolerance_rules, varying),
        verdict.verification,
        [*warnings, *verdict.warnings],
    )


def _differing_on_rerun(
    model: Model, inputs: Tensors, computed: Tensors, known: dict[str, Comparison]
) -> dict[str, Comparison]:
    """Catches randomness that the graph does not show, such as a custom operator's."""
    try:
        again = model.run(model.runtime, inputs)
    except EngineError as error:
        problem = f"ONNX Runtime fails on a second run of the same inputs: {error}"
        raise Fault("run-failed", problem, "Mend the model, or add a [[skip]] rule") from error
    limits = tolerances(computed, (), known)
    return {
        mismatch.tensor: "shape" if mismatch.code == "value-mismatch" else "rank"
        for mismatch in compare_all(computed, {name: again[name] for name in computed}, limits)
    }


def _unknown(kind: str, names: Iterable[str], valid: Sequence[str], recipe: Recipe) -> list[str]:
    """Refuse a name that the model lacks. A glob may cover other models too, so it only warns."""
    warnings = []
    for name in names:
        if name not in valid:
            problem = f'a rule names the {kind} "{name}", which this model does not have'
            if name in recipe.meant:
                raise Fault("unknown-name", problem, suggestion(name, valid))
            if nearest(name, valid):
                warnings.append(f"{problem}. {suggestion(name, valid)}")
    return warnings


def _synthesise(
    model: Model, model_id: str, index: int, recipe: Recipe, signature: Signature
) -> tuple[Tensors, list[str]]:
    from fixturegen.cases.synthesis.api import synthesise
    from fixturegen.inputs.array import load_array_file
    from fixturegen.inputs.picture import load_image

    ports = {port.name: port for port in signature.inputs + signature.overridable}
    dims = sorted({d for port in ports.values() for d in port.shape or () if isinstance(d, str)})
    warnings = _unknown("input", recipe.rule.inputs, list(ports), recipe)
    warnings += _unknown("dimension", recipe.rule.dims, dims, recipe)
    rule: ModelRule = replace(
        recipe.rule,
        inputs={name: spec for name, spec in recipe.rule.inputs.items() if name in ports},
        dims={name: size for name, size in recipe.rule.dims.items() if name in dims},
    )
    given = {}
    for name, spec in rule.inputs.items():
        if file := spec.file or spec.image:
            path = recipe.files[file]
            tensor = load_image(path, spec, ports[name]) if spec.image else load_array_file(path)
            require_fit(path, tensor, ports[name], "input")
            given[name] = replace(tensor, name=None)
    engine = model.reference if isinstance(model.runtime, EngineError) else model.runtime
    if isinstance(engine, EngineError):
        raise Fault(
            "no-engine",
            f"it has no test data, and ONNX Runtime cannot load it to make some: {model.runtime}",
            "Mend the model, record a data set, or set `library` in a [[model]] rule",
        )
    inputs, more = synthesise(
        model.graph, model_id, index, rule, given, lambda x: model.run(engine, x)
    )
    return inputs, [*warnings, *more]
