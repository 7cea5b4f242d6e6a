"""Which tensor protocols a server speaks, and a fixture's requests in those."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from fixturegen.checks.calls import Call, Dialogue, calls_of
from fixturegen.checks.client import Client, served_as
from fixturegen.core.case import Exchange, TensorCase, collisions
from fixturegen.core.errors import Fault
from fixturegen.protocols import NAMES, protocol_named
from fixturegen.protocols.base import Target
from fixturegen.protocols.encoded import encoded, response_bytes
from fixturegen.protocols.expectation import Expectation
from fixturegen.protocols.stored import stored_case
from fixturegen.store.fixtures import Fixture, Unit, manifest_of, siblings

_OTHER_CASES, _OTHER_BYTES = 100, 64 * 2**20
_TRIALS = 8
"""A server may lack one model, so this many are tried before a protocol counts as unknown."""


class TensorRoutes:
    def __init__(self, client: Client, formats: Sequence[str], units: Sequence[Unit]) -> None:
        self.client, self._formats, self.units = client, formats, units
        self._grpc = client.address.is_grpc
        self._takes: dict[tuple[str, str], bool] = {}
        self._others: dict[tuple[Path, str], list[Expectation]] = {}
        self.warnings: list[str] = []

    @property
    def is_recognised(self) -> bool:
        return any(self.client.ask(protocol_named(name).recognition(self._grpc)) for name in NAMES)

    @property
    def is_spoken(self) -> bool:
        return bool(self._spoken)

    def is_routed(self, unit: Unit) -> bool:
        return unit.folder in self._routed

    def _stored(self, units: Sequence[Unit]) -> list[str]:
        used = {sent.format for unit in units for sent in self.client.carried(unit.fixtures[0])}
        return [name for name in NAMES if name in used]

    @cached_property
    def candidates(self) -> list[str]:
        """The protocols that it may speak. One whose route the user gave rules out a guess."""
        stored = self._stored(self.units)
        others = [name for name in NAMES if protocol_named(name).carries_tensors]
        others = others if any(unit.folder not in self._routed for unit in self.units) else []
        return list(self._formats or dict.fromkeys([*stored, *others]))

    @cached_property
    def _spoken(self) -> list[str]:
        """Of the tensor protocols: the stored ones that it speaks, or else another one."""
        able = [name for name in self.candidates if protocol_named(name).carries_tensors]
        if self._formats:
            return able
        stored = [name for name in self._stored(self.units) if name in able]
        spoken = list(filter(self._speaks, stored))
        if lacking := [name for name in stored if name not in spoken]:
            both = (set(self._stored([unit])) for unit in self.units)
            if any(own & set(spoken) and own & set(lacking) for own in both):
                self.warnings.append(
                    f"the server does not speak {lacking[0]}, so that was not sent"
                )
        return spoken or [name for name in able if name not in stored and self._speaks(name)]

    def _speaks(self, name: str) -> bool:
        form = protocol_named(name)
        if self.client.ask(form.recognition(self._grpc)):
            return True
        for fixture, sent in islice(self.first_requests(name), _TRIALS):
            reply = self.client.trial(fixture, sent)
            if reply and self._grpc:
                if reply.status == "UNIMPLEMENTED":
                    return False
                if isinstance(reply.status, str) or not reply.refusal:
                    return True
            elif reply and not reply.refusal:
                with suppress(ValueError):
                    encoding = form.reply_encoding(reply.headers, sent.encoding)
                    return bool(form.decode_response(reply.body, encoding, reply.headers))
            if not reply or reply.status != 404:
                break
        return False

    def takes_encoding(self, sent: Exchange) -> bool:
        """KServe takes the binary extension without declaring it, so some requests are tried."""
        if (key := (sent.format, sent.encoding)) not in self._takes:
            declared = self.client.ask(protocol_named(sent.format).declared_encodings(self._grpc))
            tried = islice(self.first_requests(*key), _TRIALS)
            self._takes[key] = (
                key in self.client.answered
                or sent.encoding in (declared or ())
                or any((reply := self.client.trial(*pair)) and not reply.refusal for pair in tried)
            )
        return self._takes[key] or key in self.client.answered

    def first_requests(
        self, name: str, encoding: str | None = None
    ) -> Iterator[tuple[Fixture, Exchange]]:
        """One good request of each model."""
        seen = set()
        for unit in self.units:
            with suppress(Fault):
                if unit.folder not in seen and (own := self.in_format(unit.fixtures[0], name)):
                    for sent in self.client.carried(own):
                        if (
                            sent.response
                            and sent.format == name
                            and encoding in (None, sent.encoding)
                        ):
                            seen.add(unit.folder)
                            yield own, sent
                            break

    def in_format(self, fixture: Fixture, name: str) -> Fixture | None:
        """As it is stored, or else encoded from its tensors. None if it has no tensors."""
        stored = {sent.format for sent in fixture.exchanges}
        if name in stored:
            return fixture
        if not (protocol_named(name).carries_tensors and manifest_of(fixture).signature.outputs):
            return None
        return self._anew(fixture, name)

    def _anew(self, fixture: Fixture, name: str) -> Fixture:
        negative = any(sent.negative for sent in fixture.exchanges)
        return self.made(fixture, partial(stored_case, fixture), name, negative)

    def _sendable(self, fixture: Fixture, name: str) -> dict[str, Call]:
        """Its good requests, which are encoded again if made in a form that the server lacks."""
        own = self.in_format(fixture, name)
        calls = calls_of(self.client, own, name) if own else {}
        optional = protocol_named(name).optional_encodings
        sent = [call.exchange for call in calls.values() if own is not fixture]
        if sent and all(e.encoding in optional and not self.takes_encoding(e) for e in sent):
            return calls_of(self.client, self._anew(fixture, name), name)
        return calls

    def made(
        self, source: Fixture, case: Callable[[], TensorCase], name: str, negative: bool = False
    ) -> Fixture:
        """A fixture of this case, for this server. May raise Unsupported."""
        form, config = protocol_named(name), self.client.config
        model, ours = served_as(config, source), manifest_of(source).signature
        scalars = {port.name for port in (*ours.inputs, *ours.outputs) if port.shape == ()}
        theirs = self.client.ask(form.metadata(model, self._grpc)) if scalars else None
        ports = (*theirs.inputs, *theirs.outputs) if theirs else ()
        # Triton has no rank 0, and declares a scalar as [1].
        lifted = any(port.name in scalars and port.shape == (1,) for port in ports)
        json_only = self._takes.get((name, "bin")) is False
        target = Target(model, lifted, config.endpoint_rules(source.model), ours, json_only)
        return encoded(source, case, form, target, negative)

    @cached_property
    def _routed(self) -> set[str]:
        """The models that have files for a route that the user gave."""
        own = (
            u
            for u in self.units
            for name in self._stored([u])
            if not protocol_named(name).carries_tensors
        )
        return {unit.folder for unit in own}

    def _formats_of(self, unit: Unit) -> list[str]:
        stored, asked = self._stored([unit]), self._formats
        own = [name for name in stored if not protocol_named(name).carries_tensors]
        if asked:
            return [*self._spoken, *(name for name in own if name in asked)]
        if unit.folder in self._routed:  # no protocol is guessed beside the user's route
            return [name for name in stored if name in own or (own and name in self._spoken)]
        # If it speaks nothing that we know, its refusals of the stored files say why.
        return [name for name in self._spoken if name in stored] or self._spoken or stored

    @cached_property
    def _clashes(self) -> dict[str, Fault]:
        config = self.client.config
        sent = (u for u in self.units if u.folder not in self._routed or self._formats)
        firsts = {u.model: u.fixtures[0] for u in sent if not config.skip_reason(u.model)}
        return collisions({model: served_as(config, first) for model, first in firsts.items()})

    def dialogues(self, unit: Unit) -> tuple[list[Dialogue], Fault | None]:
        """For each encoding that all its cases have, and why it lacks some protocol's."""
        found, lack = list[Dialogue](), None
        for name in self._formats_of(unit):
            try:
                if protocol_named(name).names_model and unit.model in self._clashes:
                    raise self._clashes[unit.model]
                by_file = [self._sendable(fixture, name) for fixture in unit.fixtures]
            except Fault as fault:
                lack = fault
                continue
            shared = (file for file in by_file[0] if all(file in own for own in by_file))
            found += [[own[file] for own in by_file] for file in shared]
        return found, lack

    def other_answers(self, call: Call) -> list[Expectation]:
        """Those of the model's first cases, selected or not, as a server may remember any."""
        folder, sent = call.fixture.path.parent, call.exchange
        if (key := (folder, sent.request)) not in self._others:
            stored = next(u.fixtures[0] for u in self.units if u.folder == str(folder))
            self._others = {
                kept: found for kept, found in self._others.items() if kept[0] == folder
            }
            self._others[key] = list(self._answers(siblings(stored)[:_OTHER_CASES], sent))
        return self._others[key]

    def _answers(self, fixtures: Sequence[Fixture], sent: Exchange) -> Iterator[Expectation]:
        room = _OTHER_BYTES
        for fixture in fixtures:
            with suppress(Fault):
                own = self.in_format(fixture, sent.format)
                if own and (call := calls_of(self.client, own, sent.format).get(sent.request)):
                    room -= response_bytes(own, call.exchange.response or "")
                    if room < 0 or not isinstance(expected := call.expected, Expectation):
                        continue
                    kinds = {limit.compare for limit in expected.tolerances.values()}
                    if not kinds or "values" in kinds:  # else any reply of its shape would fit
                        yield expected
