"""Which fixtures a replay sends, and under which rules. Nothing here contacts a server."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import astuple

from fixturegen.checks.server import Traffic
from fixturegen.commands.replay.settings import Settings
from fixturegen.config.load import find_config
from fixturegen.config.lookup import Config, Rules
from fixturegen.config.rules import Rule
from fixturegen.core.errors import Fault
from fixturegen.core.outcome import Outcome, failure
from fixturegen.core.patterns import matches, may_select_below, selected
from fixturegen.core.secrets import with_variables
from fixturegen.core.structs import replace
from fixturegen.protocols import KNOWN, NAMES, SERVICES, case_folder, protocol_named
from fixturegen.protocols.stored import idle_outputs
from fixturegen.store.fixtures import (
    Fixture,
    Survey,
    Unit,
    manifest_of,
    require_intact,
    survey,
    units_of,
)
from fixturegen.store.origins import config_of
from fixturegen.transport.address import Address, address_of


@dataclass(frozen=True)
class Selection:
    settings: Settings
    address: Address
    config: Config
    units: list[Unit]
    left_out: list[Outcome]
    """What was asked for or lies in the tree, but has no fixture that can be sent."""
    warnings: list[str]

    @property
    def traffic(self) -> Traffic:
        return Traffic(self.settings.formats, self.settings.repeat, self.settings.concurrency)

    def skip_reason(self, unit: Unit) -> str | None:
        names = unit.name, *(fixture.case for fixture in unit.fixtures)
        return next(filter(None, (self.config.skip_reason(unit.model, n) for n in names)), None)

    def obstacles(self, unit: Unit) -> list[Outcome]:
        """For each of its cases, why it is not to be sent. Empty if they are."""
        if reason := self.skip_reason(unit):
            return [Outcome(f.id, "skipped", "skip-rule", reason) for f in unit.fixtures]
        faults: dict[Fixture, Fault] = {}
        for fixture in unit.fixtures:
            try:
                _require_known_formats(fixture)
                require_intact(fixture)
            except Fault as fault:
                faults[fixture] = fault
        reason = "not sent, as another case of its sequence is damaged"
        return [
            failure(f.id, faults[f])
            if f in faults
            else Outcome(f.id, "skipped", "inconclusive", reason)
            for f in (unit.fixtures if faults else ())
        ]


def _require_known_formats(fixture: Fixture) -> None:
    for name in {sent.format for sent in fixture.exchanges} - set(KNOWN):
        problem = f'{fixture.id} is in the format "{name}", which is unknown'
        raise Fault("newer-format", problem, "Upgrade fixturegen")


def select(settings: Settings) -> Selection:
    url = settings.connection.url
    if settings.launch:  # a placeholder is the same as no port, for which a free one is chosen
        url = re.sub(r":\{(http|grpc)_port\}", "", url)
    address = address_of(replace(settings.connection, url=url), settings.launch_secrets)
    found = survey(settings.out)
    own = find_config(settings.config)
    config = own if settings.config else _with_zoo_rules(own, settings.out)
    config.require_formats(KNOWN)
    everything, missed = units_of(found.fixtures), left_out(found, settings.only)
    units = [unit for unit in everything if unit.is_selected(settings.only)]
    if not units:
        lack = "no fixture that --only matches" if everything else "no fixture"
        causes = [outcome.message.partition("\n")[0] for outcome in missed[:5]]
        remedy = "Give the OUT of `fixturegen build`, and globs on a model id or id/case"
        raise Fault("no-fixtures", "\n".join([f"{settings.out} holds {lack}", *causes]), remedy)
    missed = [outcome for outcome in missed if not config.skip_reason(outcome.id)]
    missed += [
        Outcome(name, "failed", "no-fixtures", problem)
        for name, problem in _in_vain(settings, address, units)
    ]
    _require_sendable(address, units)
    warnings = list(_idle_rules(own, found.fixtures))  # the build has spoken of the zoo's
    warnings += [
        f"the manifest in {folder} was edited, or comes from another release"
        for folder, manifest in {u.folder: manifest_of(u.fixtures[0]) for u in units}.items()
        if not manifest.intact
    ]
    return Selection(settings, address, config, units, missed, warnings)


def _with_zoo_rules(own: Config, out: str) -> Config:
    """Those that the tree was built under, and after them the working folder's."""
    if not (path := config_of(out)):
        return own
    tables = zip(astuple(find_config(path).rules), astuple(own.rules), strict=True)
    return Config(Rules(*(first + second for first, second in tables)), own.path or path)


def _require_sendable(address: Address, units: Sequence[Unit]) -> None:
    """Stop before anything is sent, if a request lacks a credential that the tree leaves out."""
    for fixture in (unit.fixtures[0] for unit in units if not address.is_grpc):
        for sent in fixture.exchanges:
            if sent.format in NAMES and not protocol_named(sent.format).carries_tensors:
                address.target(sent.http_path or "")
                with suppress(Fault):
                    with_variables(fixture.read(sent.request))


def left_out(found: Survey, only: Sequence[str]) -> list[Outcome]:
    """What lies in a tree but cannot be replayed, so that no model goes untested in silence."""

    def id_of(path: str) -> str:
        return os.path.relpath(path, found.out).replace(os.sep, "/")

    outcomes = {}
    models = {id_of(str(f.path.parent)): f.model for f in found.fixtures} if found.strays else {}
    for stray in map(id_of, found.strays):
        case_id = case_folder(stray)
        folder, case = posixpath.split(case_id)
        if (folder := folder or ".") in models:
            name, model, lack = case_id, models[folder], "is a case that its manifest does not list"
        else:
            name, model, lack = folder, folder, "holds fixtures, but no manifest.json"
        if selected(only, model, case):
            problem = f"{os.path.normpath(os.path.join(found.out, name))} {lack}"
            remedy = "Run `fixturegen build` again and commit all that it writes, or remove it"
            outcomes[name] = Outcome(name, "failed", "no-manifest", f"{problem}\n{remedy}")
    for link in found.broken_links:
        if may_select_below(only, name := id_of(link)):
            message = f"{link} is a link that leads nowhere\nMend it, or remove it"
            outcomes[name] = Outcome(name, "failed", "unreadable", message)
    return list(outcomes.values())


def _in_vain(
    settings: Settings, address: Address, units: Sequence[Unit]
) -> Iterator[tuple[str, str]]:
    """Each value of a flag that asks for something of which nothing will be sent."""
    for glob in settings.only:
        if not any(unit.is_selected([glob]) for unit in units):
            yield glob, f'--only "{glob}" matches nothing'
    for name in settings.formats:
        stored = (sent for unit in units for sent in unit.fixtures[0].exchanges)
        routes = (
            e.grpc_method if address.is_grpc else e.http_path for e in stored if e.format == name
        )
        has_tensors = any(manifest_of(unit.fixtures[0]).signature.outputs for unit in units)
        is_service = name in SERVICES and any(manifest_of(u.fixtures[0]).service for u in units)
        if (
            not any(routes)
            and not is_service
            and not (has_tensors and protocol_named(name).carries_tensors)
        ):
            yield name, f"--format {name} has no request that {address.scheme} carries"


def _idle_rules(config: Config, fixtures: Sequence[Fixture]) -> Iterator[str]:
    """Warnings of rules that a replay cannot obey."""

    def is_idle(rule: Rule) -> bool:
        return not any(matches(rule.match, f.model, f.case) for f in fixtures)

    for number, xfail in enumerate(config.rules.xfail, 1):
        if xfail.during == "replay" and is_idle(xfail):
            yield f"{config.label('xfail', number, xfail)} matches nothing"
    for number, model in enumerate(config.rules.model, 1):
        if model.served_as and not any(matches(model.match, f.model) for f in fixtures):
            label = config.label("model", number, model)
            yield f"{label} matches no whole model, as `served_as` must"
    yield from (text for _, text in idle_outputs(config, fixtures))
    for number, limit in enumerate(config.rules.tolerance, 1):
        if is_idle(limit):
            yield f"{config.label('tolerance', number, limit)} matches nothing"
    yield from dict.fromkeys(text for f in fixtures if (text := _other_path(config, f)))


def _other_path(config: Config, fixture: Fixture) -> str | None:
    paths = [rule.path for rule in config.endpoint_rules(fixture.model) if rule.path]
    for sent in fixture.exchanges if paths else ():
        by_rule = sent.format in NAMES and protocol_named(sent.format).uses_endpoints
        if by_rule and sent.http_path != paths[-1]:
            return (
                f"{fixture.model} is sent to {sent.http_path}, as it was stored, and not to the "
                f"[[endpoint]] rule's {paths[-1]}. Build or record it again"
            )
    return None
