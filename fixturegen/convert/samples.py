"""Inputs and outputs for the verbs that work on one model."""

from collections.abc import Iterator, Mapping

from fixturegen.config.load import require_trusted, zoo_config
from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import UsageError
from fixturegen.core.structs import replace
from fixturegen.generate.context import BuildContext
from fixturegen.generate.make import Made, make_case
from fixturegen.generate.sources import sources_of
from fixturegen.model.onnx_model import Model
from fixturegen.zoo.found import ZooModel
from fixturegen.zoo.walk import find_models


def find_one(path: str, config_file: str | None, allow_library: bool) -> tuple[ZooModel, Config]:
    config = zoo_config(config_file, path)
    zoo = find_models(path, config.data_owner)
    if zoo.faults:
        raise zoo.faults[0][1]
    if len(zoo.models) != 1 or zoo.models[0].archive:
        problem = f"{path} holds {len(zoo.models)} models, and this needs one, not in an archive"
        raise UsageError("not-one-model", problem, "Give an .onnx file, or its folder")
    config = config.narrowed(zoo.models[0].id)
    if not allow_library:
        require_trusted(config, path)
    return zoo.models[0], config


def sample_cases(model: Model, dims: Mapping[str, int] | None = None) -> Iterator[tuple[str, Made]]:
    """The cases that a plain build would make; with `dims`, one synthetic case of those sizes."""
    plain, found, rules = ModelRule("**", thorough=False), model.found, model.config.rules
    if dims is not None:
        plain, found = replace(plain, dims=dict(dims), cases=1), replace(found, data_sets=())
    config = replace(model.config, rules=replace(rules, model=[*rules.model, plain]))
    model = Model(found, config, model.graph, served=model.served)
    shop = BuildContext(model)
    for source in sources_of(model.found, model.config):
        if source.fault:
            raise source.fault
        model.for_case(source.name).reseed()
        for draft in source.drafts(shop):
            recipe, engines = shop.recipe(source, draft.name), model.for_case(draft.name)
            yield draft.name, make_case(engines, draft, recipe, check=False)
