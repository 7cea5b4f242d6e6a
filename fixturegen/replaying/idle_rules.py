"""Warns of rules that a replay cannot obey. Other rules may be for models that were not built."""

from collections.abc import Iterator, Sequence

from fixturegen.config.lookup import Config
from fixturegen.config.rules import Rule
from fixturegen.core.patterns import matches
from fixturegen.formats import NAMES, format_named
from fixturegen.formats.idle_outputs import idle_outputs
from fixturegen.store.fixtures import Fixture


def idle_rules(config: Config, fixtures: Sequence[Fixture]) -> Iterator[str]:
    def matched(rule: Rule) -> Iterator[Fixture]:
        return (f for f in fixtures if matches(rule.match, f.model, f.case))

    for number, xfail in enumerate(config.rules.xfail, 1):
        if xfail.during == "replay" and not any(matched(xfail)):
            yield f"{config.label('xfail', number, xfail)} matches nothing"
    for number, model in enumerate(config.rules.model, 1):
        if model.served_as and not any(matches(model.match, f.model) for f in fixtures):
            label = config.label("model", number, model)
            yield f"{label} matches no whole model, as `served_as` must"
    yield from (text for _, text in idle_outputs(config, fixtures))
    for number, limit in enumerate(config.rules.tolerance, 1):
        if not any(matched(limit)):
            yield f"{config.label('tolerance', number, limit)} matches nothing"
    yield from dict.fromkeys(text for f in fixtures if (text := _other_path(config, f)))


def _other_path(config: Config, fixture: Fixture) -> str | None:
    paths = [rule.path for rule in config.endpoint_rules(fixture.model) if rule.path]
    for sent in fixture.exchanges if paths else ():
        by_rule = sent.format in NAMES and format_named(sent.format).uses_endpoints
        if by_rule and sent.http_path != paths[-1]:
            return (
                f"{fixture.model} is sent to {sent.http_path}, as it was stored, and not to the "
                f"[[endpoint]] rule's {paths[-1]}. Build or record it again"
            )
    return None
