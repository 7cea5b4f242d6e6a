"""What a model's [[endpoint]] rules say together."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from fixturegen.config.endpoint_rule import EndpointRule
from fixturegen.core.copying import replace
from fixturegen.formats.json.documents import pointer_to


def merged(rules: Sequence[EndpointRule], outputs: Iterable[str] = ()) -> EndpointRule | None:
    """Later rules win, key by key, and any key wins over a preset. `ignore` adds up."""
    if not rules:
        return None
    rule = _mlflow(outputs) if any(rule.preset for rule in rules) else rules[0]
    for later in rules:
        keys = {key: value for key, value in structs.asdict(later).items() if value is not None}
        ignore = list(dict.fromkeys(rule.ignore + later.ignore))
        rule = replace(rule, **keys | {"ignore": ignore})
    return rule


def _mlflow(outputs: Iterable[str]) -> EndpointRule:
    return EndpointRule(
        "**",
        path="/invocations",
        ready="/ping",
        request='{"inputs": "$inputs"}',
        outputs={name: pointer_to(["predictions", name]) for name in outputs} or None,
    )
