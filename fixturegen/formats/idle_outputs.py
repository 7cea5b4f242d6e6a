"""Finds [[tolerance]] rules whose `output` no stored case has."""

from collections.abc import Iterator, Sequence

from fixturegen.config.lookup import Config
from fixturegen.core.errors import suggestion
from fixturegen.core.patterns import matches
from fixturegen.formats import NAMES, format_named
from fixturegen.store.fixtures import Fixture, record_of


def idle_outputs(config: Config, fixtures: Sequence[Fixture]) -> Iterator[tuple[str, str]]:
    """The `match` of each such rule, and a warning. One that matches no case is passed over."""
    for number, rule in enumerate(config.rules.tolerance, 1):
        if not (output := rule.output):
            continue
        matched = [f for f in fixtures if matches(rule.match, f.model, f.case)]
        if matched and not any(_has(fixture, output) for fixture in matched):
            names = {name: None for fixture in matched for name in record_of(fixture).outputs}
            label = config.label("tolerance", number, rule)
            problem = f'does nothing: no case has the output "{output}"'
            yield rule.match, f"{label} {problem}. {suggestion(output, names)}"


def _has(fixture: Fixture, output: str) -> bool:
    formats = [format_named(sent.format) for sent in fixture.exchanges if sent.format in NAMES]
    return any(f.covers(output, name) for f in formats for name in record_of(fixture).outputs)
