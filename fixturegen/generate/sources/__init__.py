"""The kinds of case. The build's parent imports these modules, so they import engines late."""

from fixturegen.config.lookup import Config, merged
from fixturegen.generate.sources import (
    data,
    recorded,
    sequences,
    service,
    steps,
    synthetic,
    texts,
    thorough,
)
from fixturegen.generate.sources.base import Source
from fixturegen.zoo.found import ZooModel

# Each may add to, replace or wrap the sources that those before it found.
_KINDS = [
    recorded.find,
    synthetic.find,
    data.find,
    steps.find,
    thorough.find,
    texts.find,
    sequences.find,
    service.find,
]


def sources_of(model: ZooModel, config: Config) -> list[Source]:
    rule = merged(config.model_rules(model.id))
    found: list[Source] = []
    for find in _KINDS if model.is_graph else [service.find]:
        found = find(found, model, rule, config)
    return found
