"""Which fixtures and requests a replay sends. Nothing here contacts a server."""

import re
from dataclasses import dataclass

from fixturegen.clients.address import Address, address_of
from fixturegen.config.load import find_config
from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.outcome import Outcome, failure
from fixturegen.core.patterns import matches, selected
from fixturegen.replaying.settings import Settings
from fixturegen.store.fixtures import Fixture, manifest_of, open_fixtures, record_of


@dataclass(frozen=True)
class Selection:
    settings: Settings
    address: Address
    config: Config
    fixtures: list[Fixture]
    warnings: list[str]

    def exchanges(self, fixture: Fixture) -> list[Exchange]:
        """Those that the transport can carry, good requests first."""
        carried = [
            exchange
            for exchange in fixture.exchanges
            if exchange.format in (self.settings.formats or (exchange.format,))
            and (exchange.grpc_method if self.address.is_grpc else exchange.http_path)
        ]
        return sorted(carried, key=lambda exchange: exchange.response is None)

    def obstacle(self, fixture: Fixture) -> Outcome | None:
        """Why this fixture is not to be sent, if it is not."""
        if reason := self.config.skip_reason(fixture.model, fixture.case):
            return Outcome(fixture.id, "skipped", "skip-rule", reason)
        if not self.exchanges(fixture):
            problem = f"it has no request in the chosen formats that {self.address.scheme} carries"
            return Outcome(fixture.id, "skipped", "no-request", problem)
        try:
            for name in record_of(fixture).files:
                fixture.read(name)
        except Fault as fault:
            return failure(fixture.id, fault)
        return None


def select(settings: Settings) -> Selection:
    url = settings.connection.url
    if settings.launch:  # the same as no port, for which a free one is chosen
        url = re.sub(r":\{(http|grpc)_port\}", "", url)
    address = address_of(replace(settings.connection, url=url))
    config = find_config(settings.config)
    found = open_fixtures(settings.out)
    fixtures = [f for f in found if selected(settings.only, f.model, f.case)]
    if not fixtures:
        problem = "no fixture that --only matches" if found else "no fixture"
        remedy = "Give the OUT of `fixturegen build`, and globs on a model id or id/case"
        raise Fault("no-fixtures", f"{settings.out} holds {problem}", remedy)
    # Other rules may be for models that were never built.
    globs = [(f'--only "{pattern}"', pattern) for pattern in settings.only] + [
        (f'{config.path}: [[xfail]] rule {number} (match = "{rule.match}")', rule.match)
        for number, rule in enumerate(config.rules.xfail, 1)
        if rule.during == "replay"
    ]
    warnings = [
        f"{label} matches nothing"
        for label, pattern in globs
        if not any(matches(pattern, f.model, f.case) for f in found)
    ]
    warnings += [
        f"the manifest in {folder} was edited, or comes from another release"
        for folder, manifest in {f.path.parent: manifest_of(f) for f in fixtures}.items()
        if not manifest.intact
    ]
    return Selection(settings, address, config, fixtures, warnings)
