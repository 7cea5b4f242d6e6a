"""Inputs and outputs for the verbs that work on one model."""

from collections.abc import Mapping

from fixturegen.cases.make import make_case
from fixturegen.cases.sources import sources_of
from fixturegen.cases.workshop import Workshop
from fixturegen.config.load import zoo_config
from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.core.case import Case
from fixturegen.core.copying import replace
from fixturegen.core.errors import UsageError
from fixturegen.engines.graph import Graph
from fixturegen.engines.model import Model, open_model
from fixturegen.zoo.walk import ZooModel, find_models


def find_one(path: str, config_file: str | None) -> tuple[ZooModel, Config]:
    config = zoo_config(config_file, path)
    zoo = find_models(path, config.data_owner)
    if zoo.faults:
        raise zoo.faults[0][1]
    if len(zoo.models) != 1 or zoo.models[0].archive:
        problem = f"{path} holds {len(zoo.models)} models, and this needs one, not in an archive"
        raise UsageError("not-one-model", problem, "Give an .onnx file, or its folder")
    return zoo.models[0], config


def sample_cases(
    path: str,
    config_file: str | None = None,
    dims: Mapping[str, int] | None = None,
    graph: Graph | None = None,
) -> tuple[Graph, dict[str, Case]]:
    """The cases that a plain build would make; with `dims`, one synthetic case of those sizes.

    `graph` stands in for the model's own.
    """
    found, config = find_one(path, config_file)
    if dims is not None:
        found, rules = replace(found, data_sets=()), config.rules
        sized = ModelRule("**", dims=dict(dims), cases=1)
        config = replace(config, rules=replace(rules, model=[*rules.model, sized]))
    cases = {}
    with open_model(found, config) as opened:
        model = Model(found, config, graph) if graph else opened
        shop = Workshop(model)
        for source in sources_of(found, config):
            if source.fault:
                raise source.fault
            model.for_case(source.name).reseed()
            for draft in source.drafts(shop):
                recipe, engines = shop.recipe(source, draft.name), model.for_case(draft.name)
                cases[draft.name] = make_case(engines, draft, recipe, check=False).case
    return model.graph, cases
