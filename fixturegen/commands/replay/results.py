"""Turns what the checks found into outcomes, with all that helps to mend a failure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from fixturegen.checks.calls import Finding
from fixturegen.checks.server import Server
from fixturegen.commands.replay.selection import Selection
from fixturegen.core.errors import EnvironmentFault, FixturegenError, Unsupported
from fixturegen.core.outcome import Outcome, expecting_failure, failure
from fixturegen.core.secrets import SHORTEST_SECRET, masked_url, without_cut_secrets
from fixturegen.core.structs import replace
from fixturegen.core.tolerance import PRECISIONS
from fixturegen.core.wording import first_few
from fixturegen.protocols import protocol_named
from fixturegen.protocols.services.base import ServiceProtocol
from fixturegen.store.fixtures import Unit, record_of
from fixturegen.tasks.expectation import ServiceExpectation
from fixturegen.transport.address import Address
from fixturegen.transport.refusals import Blocked

_DAMAGED = ("altered", "unreadable", "lfs-pointer", "invalid-manifest", "newer-format")
_BAD_RULE = ("invalid-tolerance", "nothing-to-check")
_ROWS_SHOWN, _ROW_CHARACTERS, _CASES_NAMED = 5, 200, 20


def outcomes_of(
    selection: Selection,
    server: Server,
    units: Sequence[Unit],
    findings: Sequence[Finding],
    gone: EnvironmentFault | None,
) -> list[Outcome]:
    """Model by model: each case's requests, and then what concerns the whole model."""
    by_model: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_model[str(finding.fixture.path.parent)].append(finding)
    results = []
    for folder, group in groupby(units, lambda unit: unit.folder):
        own, of_model = list(group), by_model.pop(folder, [])
        places = {f.path: at for at, f in enumerate(f for unit in own for f in unit.fixtures)}
        of_model.sort(key=lambda found: len(places) if found.check else places[found.fixture.path])
        traits = _telling_traits(of_model)
        outcomes = _with_precision([_outcome(selection, found, traits) for found in of_model])
        outcomes += _unsent(server, own, of_model, gone)
        failed = any(outcome.status == "failed" for outcome in outcomes)
        is_meant = any(map(server.is_meant, own))
        if is_meant and not (gone or failed or any(finding.compared for finding in of_model)):
            outcomes.append(_untested(own[0].model, outcomes))
        results += outcomes
    # Under load, a model that was tested earlier may fail beside these.
    results += [_outcome(selection, found, ()) for rest in by_model.values() for found in rest]
    return [_redacted(outcome, server.client.address) for outcome in results]


def _is_about_model(finding: Finding) -> bool:
    """Not so for a fault of the tree, of a rule, or of the way to the server."""
    blocked = isinstance(finding.fault, Blocked | EnvironmentFault)
    return not blocked and finding.outcome.code not in (*_DAMAGED, *_BAD_RULE)


def _telling_traits(findings: Sequence[Finding]) -> list[str]:
    """Those that every failing case has, if cases without them pass. The narrowest ones."""
    good = [f for f in findings if f.exchange.response and not f.check and _is_about_model(f)]
    traits = {finding.fixture.case: record_of(finding.fixture).traits for finding in good}
    failing = {f.fixture.case for f in good if f.fault}
    passing = {f.fixture.case for f in good if f.outcome.status == "passed"} - failing
    if not failing:
        return []
    shared = set.intersection(*(set(traits[case]) for case in failing))
    harmless = Counter(trait for case in passing for trait in traits[case])
    fewest = min((harmless[trait] for trait in shared), default=0)
    return sorted(trait for trait in shared if harmless[trait] == fewest < len(passing))


def _outcome(selection: Selection, finding: Finding, traits: Sequence[str]) -> Outcome:
    fixture, sent, outcome = finding.fixture, finding.exchange, finding.outcome
    details: dict[str, Any] = {
        "model": fixture.model,
        "fixture": outcome.id if finding.check else fixture.id,
        "format": sent.format,
        "encoding": sent.encoding,
        "negative": sent.negative,
    }
    if not finding.check and (purpose := record_of(fixture).purpose):
        details["purpose"] = purpose
    if finding.diagnosis:
        details["diagnosis"] = finding.diagnosis
    if _is_about_model(finding):
        if finding.fault and sent.response:
            outcome = _explained(finding, finding.fault, () if finding.check else traits)
        # A rule without a diagnosis is for single requests, and so must see them fail.
        covered = {finding.diagnosis} - {None} if finding.check else {finding.diagnosis, None}
        rules = selection.config.replay_xfail_rules(fixture.model, fixture.case, sent)
        reasons = [rule.reason for rule in rules if rule.diagnosis in covered]
        outcome = expecting_failure(outcome, reasons[-1] if reasons else None)
    message = outcome.message
    if outcome.status == "failed":
        # What needs other cases, in flight or before it, does not show with this one alone.
        mixed = finding.check or finding.pattern.needs_others or selection.traffic.mixes
        only = [fixture.model, *finding.beside] if mixed else [fixture.id]
        command = not mixed and _curl(selection, finding)
        message += f"\nReproduce: {command or selection.settings.command(only, sent.format)}"
    return replace(outcome, message=message, details=details | dict(outcome.details))


def _curl(selection: Selection, finding: Finding) -> str | None:
    protocol, address = protocol_named(finding.exchange.format), selection.address
    if not isinstance(protocol, ServiceProtocol) or selection.settings.launch:
        return None
    target = address.target(finding.exchange.http_path or "")
    url = masked_url(f"{address.scheme}://{address.host_and_port}{target}")
    return protocol.curl(finding.fixture, finding.exchange, url, address.headers)


def _explained(finding: Finding, fault: FixturegenError, traits: Sequence[str]) -> Outcome:
    record, seen = record_of(finding.fixture), finding.pattern
    pattern = f"{seen.cause}: {seen.detail}" if seen.detail else seen.cause
    only = f"Only the cases with {' and '.join(traits)} fail" if traits else ""
    after = "An earlier case of its sequence failed first" if finding.follows_failure else ""
    advice = [seen.advice] if seen.advice else []
    # A pattern in the reply itself is the better evidence, unless it may be another's by chance.
    if not advice or seen.needs_others:
        advice += [record.traits[trait] for trait in traits]
    if not advice or not fault.mismatches:
        advice.append(fault.remedy)
    if finding.check:
        lines = [fault.problem, pattern, *advice]
    else:
        lines = [pattern, record.purpose] if finding.diagnosis else [record.purpose, pattern]
        lines += [only, after, fault.problem]
        lines += [*_origins(record.provenance, seen.rows), *advice]
    details = {"cause": cause} if (cause := seen.cause or only) else {}
    outcome = replace(finding.outcome, message="\n".join(filter(None, lines)), details=details)
    own = finding.expected
    return _with_items(outcome, own) if isinstance(own, ServiceExpectation) else outcome


def _with_items(outcome: Outcome, own: ServiceExpectation) -> Outcome:
    wrong = tuple(seen.item for seen in own.seen or () if not seen.is_right)
    first, *others = own.case.answer
    is_plain = not (others or first.suspects or first.may_refuse)
    return replace(outcome, items=wrong or own.case.sample, is_plain=is_plain)


def _origins(provenance: Sequence[str], wrong: Sequence[int]) -> list[str]:
    rows, lines = wrong or range(len(provenance)), []
    for row in rows[:_ROWS_SHOWN]:
        text = " ".join(provenance[row].split())
        text = text if len(text) <= _ROW_CHARACTERS else f"{text[:_ROW_CHARACTERS]}..."
        lines.append(f"{'Wrong row' if wrong else 'Row'} {row} is from {text}")
    if len(rows) > _ROWS_SHOWN:
        lines.append(f"... and {len(rows) - _ROWS_SHOWN:,} more rows")
    return lines


def _with_precision(outcomes: list[Outcome]) -> list[Outcome]:
    """One of a model's passes says so, if they needed more room than float32 gives."""
    needed = [PRECISIONS.index(each.details.get("precision") or PRECISIONS[0]) for each in outcomes]
    if coarsest := max(needed, default=0):
        first, name = outcomes[at := needed.index(coarsest)], PRECISIONS[coarsest]
        note = f"{first.details['model']} passes at {name}, and not at {PRECISIONS[coarsest - 1]}"
        outcomes[at] = replace(first, notes=(*first.notes, note))
    return outcomes


def _unsent(
    server: Server,
    units: Sequence[Unit],
    findings: Sequence[Finding],
    gone: EnvironmentFault | None,
) -> Iterator[Outcome]:
    seen = {finding.fixture.path for finding in findings}
    for unit in units:
        lack = (
            f"it has no request in the chosen formats that {server.client.address.scheme} carries"
        )
        code, reason = "no-request", lack
        if fault := server.unsent.get(unit):
            code, reason = fault.code, fault.problem
        elif gone:
            code, reason = gone.code, "not sent, as the server went away"
        for fixture in unit.fixtures:
            if fixture.path not in seen and (gone or server.is_meant(unit)):
                details = {"model": fixture.model, "fixture": fixture.id}
                if fault and not isinstance(fault, Unsupported):
                    yield replace(failure(fixture.id, fault), details=details)
                else:
                    yield Outcome(fixture.id, "skipped", code, reason, details=details)


def _untested(model: str, outcomes: Sequence[Outcome]) -> Outcome:
    reasons = dict.fromkeys(outcome.message.partition("\n")[0] for outcome in outcomes)
    lines = ["no reply of this model was checked:", *list(reasons)[:3]]
    remedy = "Use a protocol that carries it, or leave the model out with a [[skip]] rule"
    return Outcome(model, "failed", "not-tested", "\n".join([*lines, remedy]))


def unchecked_cases(results: Sequence[Outcome]) -> list[str]:
    """A warning of the cases whose every request was skipped, in models that were tested."""
    untested = {outcome.id for outcome in results if outcome.code == "not-tested"}
    statuses: dict[str, set[str]] = defaultdict(set)
    for outcome in results:
        if "fixture" in outcome.details and outcome.details["model"] not in untested:
            sent = outcome.code not in ("inconclusive", "unreachable")
            statuses[outcome.details["fixture"]].add(outcome.status if sent else "")
    cases = [case for case, seen in statuses.items() if seen == {"skipped"}]
    listed = first_few(cases, _CASES_NAMED)
    return [f"the server takes no encoding of {listed}, so nothing was checked there"] * bool(cases)


def _redacted(outcome: Outcome, address: Address) -> Outcome:
    def hide(text: str) -> str:
        return without_cut_secrets(address.redacted(text, SHORTEST_SECRET), address.secrets)

    if outcome.status == "passed":
        return outcome  # it quotes the server only through `address`
    mismatches = tuple(
        replace(
            each,
            tensor=hide(each.tensor),
            message=hide(each.message),
            samples=tuple(replace(sample, actual=hide(sample.actual)) for sample in each.samples),
        )
        for each in outcome.mismatches
    )
    return replace(outcome, message=hide(outcome.message), mismatches=mismatches)
