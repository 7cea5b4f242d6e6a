"""Chooses the source's cases that a variant is run on."""

from collections.abc import Mapping

from fixturegen.convert.samples import sample_cases
from fixturegen.convert.variants.changes import Changes
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.generate.make import Made
from fixturegen.model.onnx_model import Model


def chosen_cases(model: Model, changes: Changes) -> tuple[dict[str, Made], list[str]]:
    """The cases, and warnings."""
    cases = dict(sample_cases(model))
    if changes.dims:
        cases = _with_dims(model, cases, changes.dims)
    shapes = {name: {n: t.shape for n, t in m.case.sample.items()} for name, m in cases.items()}
    first = next(iter(shapes.values()))
    odd = [
        name
        for name in (cases if changes.static else ())
        if any(first.get(port, shape) != shape for port, shape in shapes[name].items())
    ]
    warnings = [f"{name} is left out, as it has other shapes" for name in odd]
    return {name: made for name, made in cases.items() if name not in odd}, warnings


def _with_dims(model: Model, cases: dict[str, Made], dims: Mapping[str, int]) -> dict[str, Made]:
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

    def sizes(made: Made) -> list[tuple[str, int]]:
        return [(dim, made.case.sample[port].shape[axis]) for port, axis, dim in axes]

    def fitting(found: dict[str, Made]) -> dict[str, Made]:
        return {
            name: made
            for name, made in found.items()
            if all(dims.get(dim, size) == size for dim, size in sizes(made))
        }

    own = dict(sizes(next(iter(cases.values()))))
    if found := fitting(cases) or fitting(dict(sample_cases(model, own | dict(dims)))):
        return found
    problem = f"the config gives inputs of {path} other sizes than --dim does"
    raise UsageError("invalid-variant", problem, "Change its [[model]] rule, or --dim")
