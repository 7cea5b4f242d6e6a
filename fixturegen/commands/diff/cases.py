"""How two built or recorded cases differ."""

import json
import math
from collections.abc import Iterator

import numpy as np
import xxhash

from fixturegen.commands.diff.documents import (
    SAME_VALUES,
    Change,
    Movement,
    Tolerances,
    fact_changes,
    tensor_changes,
    wanted_changes,
)
from fixturegen.commands.inspect import models, services
from fixturegen.commands.inspect.documents import read_bytes
from fixturegen.commands.inspect.values import describe_tolerance, quoted
from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange, Turn
from fixturegen.core.errors import Fault
from fixturegen.core.files import require_content
from fixturegen.core.sample import Answer
from fixturegen.core.structs import replace
from fixturegen.core.tolerance import Tolerance
from fixturegen.core.wording import counted, first_few
from fixturegen.protocols import protocol_named
from fixturegen.protocols.services.base import is_service, service_case, service_of
from fixturegen.protocols.stored import stored_case
from fixturegen.store.fixtures import Fixture, manifest_of, record_of
from fixturegen.store.manifest import CaseRecord
from fixturegen.tasks import task_of
from fixturegen.tasks.base import Task, numbers_of
from fixturegen.tasks.expectation import bound_of

OTHER_REQUEST = Change("the requests differ, so their answers cannot be compared")


def case_changes(old: Fixture, new: Fixture, limits: Tolerances, config: Config) -> list[Change]:
    pair = _Pair(old, new, config)
    if is_service(old) or is_service(new):
        changes = pair.altered or list(_service_changes(old, new, limits, config))
        changes += [*_manifests(old, new), *fact_changes(_routes(old), _routes(new))]
        rest = Change("the files differ, but the items and answers are equal", tolerated=True)
        return changes or [rest] * bool(pair.rewritten)
    try:
        # Every encoding holds the same tensors, so a change is told once.
        changes = list(dict.fromkeys(pair.tensors(limits)))
    except ValueError as error:
        problem = f"a file of {old.path} or {new.path} cannot be read: {error}"
        raise Fault("unrecognised-file", problem, "Build or record it again") from error
    changes += [*pair.altered, *_manifests(old, new)]
    # These follow from the inputs and the served name, so they are told only if those are the same.
    if all(change.tolerated for change in changes):
        changes += [*fact_changes(_routes(old), _routes(new)), *pair.other_files()]
    return changes or ([SAME_VALUES] if pair.rewritten else [])


def _service_changes(
    old: Fixture, new: Fixture, limits: Tolerances, config: Config
) -> Iterator[Change]:
    """By the task's own distance, as a replay goes by that too."""
    if not (is_service(old) and is_service(new)):
        yield Change("only one of them is a service's case")
        return
    service, theirs = service_of(old), service_of(new)
    before, after, task = service_case(old), service_case(new), task_of(service)
    yield from fact_changes(services.facts(service), services.facts(theirs))
    if before.sample != after.sample or task is not task_of(theirs):
        was, now = (
            first_few([task_of(own).shown(item) for item in case.sample], 3)
            for own, case in ((service, before), (theirs, after))
        )
        yield from (Change(f"sample: {was} -> {now}"), OTHER_REQUEST)
        return
    bound = max(limits.given.values(), default=bound_of(old, config, "float32"))
    moved = [
        (_distance(task, ours.right, other.right), item, ours.right, other.right)
        for item, ours, other in zip(before.sample, before.answer, after.answer, strict=True)
        if ours.right != other.right
    ]
    if moved:
        distance, item, want, got = max(moved, key=lambda entry: entry[0])
        line = f"{len(moved)} of {counted(len(before.sample), 'answer')} moved, by up to "
        line += f"{distance:.3g} (bound {bound:g}). {task.shown(item)}"
        if len(want.numbers) == len(got.numbers) or want.text is not None:
            line += f": {task.evidence(service, want, task.served(theirs, got))}"
        tolerated = distance <= bound
        yield Change(line, tolerated, movement=_movement(want, got, tolerated))


def _distance(task: Task, old: Answer, new: Answer) -> float:
    comparable = old.text == new.text and (old.text or len(old.numbers) == len(new.numbers))
    return task.distance(old, new) if comparable else math.inf


def _movement(old: Answer, new: Answer, tolerated: bool) -> Movement:
    ours, theirs = numbers_of(old), numbers_of(new)
    if old.text is not None or ours.shape != theirs.shape or not ours.size:
        return Movement("answers", 1, 1, None, None, tolerated)
    sizes = (float(np.abs(values).max()) for values in (theirs - ours, ours))
    largest, scale = (size if math.isfinite(size) else None for size in sizes)
    return Movement("answers", int((ours != theirs).sum()), ours.size, largest, scale, tolerated)


class _Pair:
    """The files that both cases have, read through their formats."""

    def __init__(self, old: Fixture, new: Fixture, config: Config) -> None:
        self.old, self.new, self.config = old, new, config
        self.rewritten: list[str] = []
        self.altered: list[Change] = []
        for name in filter(record_of(new).files.__contains__, record_of(old).files):
            digests = {self._digest(side, name) for side in (old, new)}
            self.rewritten += [name] * (len(digests) > 1)
        theirs = {sent.request: sent for sent in new.exchanges if sent.response}
        self.answered = [
            (sent, theirs[sent.request])
            for sent in old.exchanges
            if sent.response and sent.request in theirs
        ]

    def _digest(self, fixture: Fixture, name: str) -> str:
        data = _content(fixture, name)
        if (digest := xxhash.xxh3_128_hexdigest(data)) != record_of(fixture).files[name]:
            require_content(fixture.path / name, data)
            self.altered.append(Change(f"{fixture.path / name} was altered after it was built"))
        return digest

    def tensors(self, limits: Tolerances) -> Iterator[Change]:
        same_request = True
        for ours, theirs in self.answered:
            if ours.request in self.rewritten:
                old, new = (
                    protocol_named(sent.format).decode_request(
                        _content(side, sent.request), sent.encoding, sent.headers
                    )
                    for side, sent in ((self.old, ours), (self.new, theirs))
                )
                found = list(tensor_changes("input", old.inputs, new.inputs, limits))
                if not found and old.outputs == new.outputs and self._other_json(ours):
                    found.append(Change(f"{ours.request} differs outside its tensors"))
                same_request &= all(change.tolerated for change in found)
                yield from (*wanted_changes(old.outputs, new.outputs), *found)
        if not same_request:
            yield OTHER_REQUEST
        rules = self.config.tolerance_rules(self.new.model, self.new.case)
        stored = record_of(self.old).tolerance
        masked = any(limit.mask for limit in stored.values()) or any(rule.mask for rule in rules)
        inputs = stored_case(self.old).sample if masked else {}
        limits = Tolerances(limits.given, stored, rules, inputs, same_request)
        for ours, theirs in self.answered:
            if ours.response in self.rewritten:
                yield from self._answers(ours, theirs, limits)

    def _other_json(self, sent: Exchange) -> bool:
        """Whether the requests say something else, such as a null for an empty list."""
        if not record_of(self.old).layout.get(sent.format):
            return False
        old, new = (json.loads(_content(side, sent.request)) for side in (self.old, self.new))
        return json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True)

    def _answers(self, ours: Exchange, theirs: Exchange, limits: Tolerances) -> Iterator[Change]:
        old, new = (
            (_content(side, sent.response or ""), sent.encoding, sent.response_headers)
            for side, sent in ((self.old, ours), (self.new, theirs))
        )
        protocol = protocol_named(ours.format)
        if not record_of(self.old).layout.get(ours.format):
            sides = protocol.decode_response(*old), protocol.decode_response(*new)
            yield from tensor_changes("output", *sides, limits)
            return
        # Only the fixture knows what in such a message counts, and that is more than tensors.
        expected = protocol.expectation(self.old, ours, self.config).at("float32")
        actual = protocol.expectation(self.new, theirs, self.config).outputs
        limits = replace(limits, stored=expected.tolerances, rules=())
        found = list(tensor_changes("output", expected.outputs, actual, limits))
        yield from found
        if limits.values_count and all(change.tolerated for change in found):
            others = (each for each in expected.mismatches(*new) if each.code != "value-mismatch")
            yield from (Change(mismatch.message) for mismatch in others)

    def other_files(self) -> Iterator[Change]:
        """What differs though the tensors do not."""
        requests = [ours.request for ours, _ in self.answered if ours.request in self.rewritten]
        refused = {sent.request for sent in self.old.exchanges if sent.negative}
        if not requests and (names := sorted(refused.intersection(self.rewritten))):
            yield Change(f"requests that must be refused differ: {', '.join(names)}")
        old, new = record_of(self.old).layout, record_of(self.new).layout
        for name in sorted(old.keys() & new.keys()):
            if old[name] != new[name]:
                yield Change(f"the manifest's layout of the {name} format differs")
        told = {name for sent in self.old.exchanges for name in (sent.request, sent.response)}
        yield from (Change(f"{name} differs") for name in self.rewritten if name not in told)


def _content(fixture: Fixture, name: str) -> bytes:
    # Not Fixture.read: what was changed in a file by hand is worth showing too.
    return read_bytes(str(fixture.path / name))


def _place(turn: Turn | None) -> str:
    if turn is None:
        return "none"
    return f"step {turn.index} of {quoted(turn.sequence)}{', the last' if turn.last else ''}"


def _tolerances(old: Fixture, new: Fixture) -> Iterator[Change]:
    ours, theirs = record_of(old).tolerance, record_of(new).tolerance
    migrated = manifest_of(old).format_version < manifest_of(new).format_version
    for name in sorted(ours.keys() & theirs.keys()):
        before, after = ours[name], theirs[name]
        if (was := describe_tolerance(before)) != (now := describe_tolerance(after)):
            # New weights have new noise. A rule, however, is somebody's decision.
            measured = (before.measured or migrated) and (after.measured or bool(after.statistics))
            remeasured = measured and _decided(before) == _decided(after)
            yield Change(f"tolerance of {quoted(name)}: {was} -> {now}", tolerated=remeasured)


def _decided(limit: Tolerance) -> object:
    return limit.compare, limit.any_row_order, limit.max_differing, limit.min_cosine, limit.mask


def _routes(fixture: Fixture) -> dict[str, str]:
    return {
        f"{what} of {sent.request}": json.dumps(value, ensure_ascii=False, sort_keys=True)
        for sent in fixture.exchanges
        for what, value in (
            ("HTTP path", sent.http_path),
            ("gRPC method", sent.grpc_method),
            ("headers", sent.headers),
            ("response", sent.response),
        )
    }


def _provenance(record: CaseRecord) -> dict[str, str]:
    found = {"verified by": record.verified_by or "nothing", "purpose": quoted(record.purpose)}
    for role, origins in (("input", record.inputs), ("output", record.outputs)):
        found |= {f"origin of {role} {quoted(name)}": origin for name, origin in origins.items()}
    return found


def _manifests(old: Fixture, new: Fixture) -> Iterator[Change]:
    before, after = record_of(old), record_of(new)
    for verb, side, other in (("removed", before, after), ("added", after, before)):
        if names := [name for name in side.files if name not in other.files]:
            yield Change(f"files {verb}: {', '.join(names)}")

    # The ranking follows from the scores, which are compared already. The names do not.
    ranked = {top.index for top in before.top_classes} & {top.index for top in after.top_classes}

    def facts(fixture: Fixture) -> dict[str, str]:
        manifest, record = manifest_of(fixture), record_of(fixture)
        served = manifest.served_as
        found = {f"declared {key}": port for key, port in models.ports(manifest.signature).items()}
        found["served as"] = f"{served.name}/{served.version}".rstrip("/")
        found["place in a sequence"] = _place(record.turn)
        found["labels"] = "given" if record.top_classes else "none"
        for top in record.top_classes:
            if top.index in ranked:
                found[f"label of class {top.index}"] = quoted(top.label)
        for name in manifest.copies:
            found[f"copy {quoted(name)}"] = models.fingerprint(str(fixture.path / ".." / name))
        return found

    yield from fact_changes(facts(old), facts(new))
    yield from _tolerances(old, new)
    first, second = _provenance(before), _provenance(after)
    for change in fact_changes(first, first | {key: second[key] for key in first.keys() & second}):
        yield replace(change, tolerated=True)
    best = [record.top_classes[0] for record in (before, after) if record.top_classes]
    if len({top.index for top in best}) > 1:
        yield Change(f"top class: {' -> '.join(quoted(top.label) for top in best)}", tolerated=True)
    if manifest_of(old).sources != manifest_of(new).sources:
        yield Change("built from another model file", tolerated=True)
