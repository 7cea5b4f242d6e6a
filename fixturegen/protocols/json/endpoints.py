"""What a model's [[endpoint]] rules say together."""

import json
from collections.abc import Collection, Sequence

from msgspec import structs

from fixturegen.config.endpoint_rule import ONE_INPUT, EndpointRule
from fixturegen.core.structs import replace
from fixturegen.protocols.json.documents import pointer_to

MLFLOW_REPLY = "/predictions"
"""Where MLflow puts its outputs by name, or the bare list of one unnamed tensor."""


def merged(
    rules: Sequence[EndpointRule], inputs: Collection[str] = (), outputs: Collection[str] = ()
) -> EndpointRule | None:
    """Later rules win, key by key, and any key wins over a preset. `ignore` adds up."""
    if not rules:
        return None
    rule = _mlflow(inputs, outputs) if any(rule.preset for rule in rules) else rules[0]
    for later in rules:
        keys = {key: value for key, value in structs.asdict(later).items() if value is not None}
        ignore = list(dict.fromkeys(rule.ignore + later.ignore))
        rule = replace(rule, **keys | {"ignore": ignore})
    return rule


def _mlflow(inputs: Collection[str], outputs: Collection[str]) -> EndpointRule:
    # MLflow takes one input as a bare list whether or not its signature names it.
    sent = ONE_INPUT + min(inputs) if len(inputs) == 1 else "$inputs"
    return EndpointRule(
        "**",
        path="/invocations",
        ready="/ping",
        request=json.dumps({"inputs": sent}),
        outputs={name: MLFLOW_REPLY + pointer_to([name]) for name in outputs} or None,
    )
