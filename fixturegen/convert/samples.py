"""Inputs and outputs for the verbs that work on one model."""

from collections.abc import Iterator, Mapping

from fixturegen.config.rules import ModelRule
from fixturegen.core.case import TensorCase
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.structs import replace
from fixturegen.generate.context import BuildContext
from fixturegen.generate.make import make_case
from fixturegen.generate.sources import sources_of
from fixturegen.model.onnx_model import Model


def sample_cases(
    model: Model, dims: Mapping[str, int] | None = None
) -> Iterator[tuple[str, TensorCase]]:
    """The cases that a plain build would make; with `dims`, one synthetic case of those sizes."""
    plain, found, rules = ModelRule("**", thorough=False), model.found, model.config.rules
    if dims is not None:
        plain, found = replace(plain, dims=dict(dims), cases=1), replace(found, data_sets=())
    config = replace(model.config, rules=replace(rules, model=[*rules.model, plain]))
    model = Model(found, config, model.graph)
    context = BuildContext(model)
    for source in sources_of(model.found, model.config):
        if source.fault:
            raise source.fault
        model.for_case(source.name).reseed()
        for draft in source.drafts(context):
            applying = context.rules_for(source, draft.name)
            yield draft.name, make_case(context, draft, applying, measure=False).case


def chosen_cases(
    model: Model, dims: Mapping[str, int], static: bool
) -> tuple[dict[str, TensorCase], list[str]]:
    """The cases that a variant is run on, and warnings."""
    cases = dict(sample_cases(model))
    if dims:
        cases = _with_dims(model, cases, dims)
    shapes = {name: {n: t.shape for n, t in m.sample.items()} for name, m in cases.items()}
    first = next(iter(shapes.values()))
    odd = [
        name
        for name in (cases if static else ())
        if any(first.get(port, shape) != shape for port, shape in shapes[name].items())
    ]
    warnings = [f"{name} is left out, as it has other shapes" for name in odd]
    return {name: case for name, case in cases.items() if name not in odd}, warnings


def _with_dims(
    model: Model, cases: dict[str, TensorCase], dims: Mapping[str, int]
) -> dict[str, TensorCase]:
    """The source's cases that have these sizes, or else a synthetic one."""
    path = model.found.path
    axes = [
        (port.name, axis, dim)
        for port in model.graph.signature.inputs
        for axis, dim in enumerate(port.shape or ())
        if isinstance(dim, str)
    ]
    known = list(dict.fromkeys(dim for _, _, dim in axes))
    for name in dims:
        if name not in known:
            problem = f'no input of {path} has a dimension "{name}"'
            raise UsageError("unknown-name", problem, suggestion(name, known))

    def sizes(case: TensorCase) -> list[tuple[str, int]]:
        return [(dim, case.sample[port].shape[axis]) for port, axis, dim in axes]

    def fitting(found: dict[str, TensorCase]) -> dict[str, TensorCase]:
        return {
            name: case
            for name, case in found.items()
            if all(dims.get(dim, size) == size for dim, size in sizes(case))
        }

    own = dict(sizes(next(iter(cases.values()))))
    if found := fitting(cases) or fitting(dict(sample_cases(model, own | dict(dims)))):
        return found
    problem = f"the config gives inputs of {path} other sizes than --dim does"
    raise UsageError("invalid-variant", problem, "Change its [[model]] rule, or --dim")
