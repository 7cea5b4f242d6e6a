"""Which fixtures and requests a replay sends. Nothing here contacts a server."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from fixturegen.clients.address import Address, address_of
from fixturegen.config.load import find_config
from fixturegen.config.lookup import Config, merged
from fixturegen.core.case import Exchange, ServedName
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.outcome import Outcome, failure
from fixturegen.formats import NAMES
from fixturegen.replaying.idle_rules import idle_rules
from fixturegen.replaying.left_out import left_out
from fixturegen.replaying.settings import Settings
from fixturegen.replaying.units import Unit, units_of
from fixturegen.store.fixtures import Fixture, manifest_of, require_intact, survey


@dataclass(frozen=True)
class Selection:
    settings: Settings
    address: Address
    config: Config
    units: list[Unit]
    left_out: list[Outcome]
    """What was asked for or lies in the tree, but has no fixture that can be opened."""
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

    def good_exchanges(self, unit: Unit) -> list[list[Exchange]]:
        """For each encoding that all its cases have, their requests in it."""
        by_file = [{e.request: e for e in self.exchanges(f) if e.response} for f in unit.fixtures]
        shared = (name for name in by_file[0] if all(name in sent for sent in by_file))
        return [[sent[name] for sent in by_file] for name in shared]

    def served_as(self, fixture: Fixture) -> ServedName:
        stored = manifest_of(fixture).served_as
        name = merged(self.config.model_rules(fixture.model)).served_as
        return replace(stored, name=name) if name else stored

    def skip_reason(self, unit: Unit) -> str | None:
        names = unit.name, *(fixture.case for fixture in unit.fixtures)
        return next(filter(None, (self.config.skip_reason(unit.model, n) for n in names)), None)

    def obstacles(self, unit: Unit) -> list[Outcome]:
        """For each of its cases, why it is not to be sent. Empty if they are."""
        faults: dict[Fixture, Fault] = {}
        if reason := self.skip_reason(unit):
            code = "skip-rule"
        elif not self.good_exchanges(unit):
            code, scheme = "no-request", self.address.scheme
            reason = f"it has no request in the chosen formats that {scheme} carries"
        else:
            code, reason = "inconclusive", "not sent, as another case of its sequence is damaged"
            for fixture in unit.fixtures:
                try:
                    require_intact(fixture)
                except Fault as fault:
                    faults[fixture] = fault
            if not faults:
                return []
        return [
            failure(f.id, faults[f]) if f in faults else Outcome(f.id, "skipped", code, reason)
            for f in unit.fixtures
        ]


def select(settings: Settings) -> Selection:
    url = settings.connection.url
    if settings.launch:  # the same as no port, for which a free one is chosen
        url = re.sub(r":\{(http|grpc)_port\}", "", url)
    address = address_of(replace(settings.connection, url=url))
    config, found = find_config(settings.config), survey(settings.out)
    config.require_formats(NAMES)
    everything, missed = units_of(found.fixtures), left_out(found, settings.only)
    units = [unit for unit in everything if unit.is_selected(settings.only)]
    if not units:
        lack = "no fixture that --only matches" if everything else "no fixture"
        causes = [outcome.message.partition("\n")[0] for outcome in missed[:5]]
        remedy = "Give the OUT of `fixturegen build`, and globs on a model id or id/case"
        raise Fault("no-fixtures", "\n".join([f"{settings.out} holds {lack}", *causes]), remedy)
    missed = [outcome for outcome in missed if not config.skip_reason(outcome.id)]
    selection = Selection(settings, address, config, units, missed, [])
    in_vain = dict(_in_vain(selection))
    warnings = [*in_vain.values(), *idle_rules(config, found.fixtures)]
    warnings += [
        f"the manifest in {folder} was edited, or comes from another release"
        for folder, manifest in {u.folder: manifest_of(u.fixtures[0]) for u in units}.items()
        if not manifest.intact
    ]
    if settings.strict:
        missed = [replace(outcome, status="failed") for outcome in missed]
        missed += [Outcome(name, "failed", "no-fixtures", text) for name, text in in_vain.items()]
    return replace(selection, left_out=missed, warnings=warnings)


def _in_vain(selection: Selection) -> Iterator[tuple[str, str]]:
    """Each value of a flag that asks for something of which nothing will be sent."""
    for glob in selection.settings.only:
        if not any(unit.is_selected([glob]) for unit in selection.units):
            yield glob, f'--only "{glob}" matches nothing'
    for name in selection.settings.formats:
        carried = (sent[0] for unit in selection.units for sent in selection.good_exchanges(unit))
        if not any(sent.format == name for sent in carried):
            yield name, f"--format {name} has no request that {selection.address.scheme} carries"
