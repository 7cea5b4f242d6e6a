"""Inputs and outputs for the verbs that work on one model."""

from collections.abc import Iterator, Mapping

from fixturegen.cases.make import make_case
from fixturegen.cases.model import Model
from fixturegen.cases.recipe import Recipe, recipes
from fixturegen.config.load import zoo_config
from fixturegen.config.lookup import Config
from fixturegen.core.case import Case
from fixturegen.core.copying import replace
from fixturegen.core.errors import UsageError
from fixturegen.engines.graph import Graph, load_graph
from fixturegen.zoo.walk import ZooModel, find_models


def sample_cases(
    path: str, config: str | None = None, dims: Mapping[str, int] | None = None
) -> tuple[Graph, dict[str, Case]]:
    """The cases that a build would make; with `dims`, one synthetic case of those sizes."""
    rules = zoo_config(config, path)
    zoo = find_models(path, rules.data_owner)
    if zoo.faults:
        raise zoo.faults[0][1]
    if len(zoo.models) != 1 or zoo.models[0].archive:
        problem = f"{path} holds {len(zoo.models)} models, and this needs one, not in an archive"
        raise UsageError("not-one-model", problem, "Give an .onnx file, or its folder")
    found = zoo.models[0]
    model = Model(load_graph(found.path))
    return model.graph, {
        recipe.name: make_case(model, found.id, found.folder, recipe, check=False).case
        for recipe in _recipes(found, rules, dims)
    }


def _recipes(model: ZooModel, config: Config, dims: Mapping[str, int] | None) -> Iterator[Recipe]:
    if dims is not None:
        recipe = recipes(replace(model, data_sets=()), config)[0]
        yield replace(recipe, rule=replace(recipe.rule, dims={**recipe.rule.dims, **dims}))
        return
    for recipe in recipes(model, config):
        if not isinstance(recipe.source, int) and recipe.source.fault:
            raise recipe.source.fault
        yield recipe
