"""A server under test, and the requests that each case becomes for it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fixturegen.checks.calls import Call, Dialogue, calls_of
from fixturegen.checks.client import Client, served_as
from fixturegen.checks.discovery import Found, NoApi, find_api
from fixturegen.checks.tensor_routes import TensorRoutes
from fixturegen.core.case import Case
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.protocols import NAMES, SERVICES, protocol_named
from fixturegen.protocols.base import Target
from fixturegen.protocols.encoded import encoded
from fixturegen.protocols.services.base import is_service, service_case, service_of
from fixturegen.store.fixtures import Fixture, Unit, manifest_of


@dataclass(frozen=True)
class Traffic:
    """What the user asked to be sent."""

    formats: tuple[str, ...] = ()
    repeat: int | None = None
    concurrency: int | None = None

    @property
    def mixes(self) -> bool:
        """Whether the repeats of different cases are in flight together."""
        return bool(self.repeat) and (self.concurrency or 1) > 1


class Server:
    """A model that has both kinds of case is a service, unless the server takes tensors."""

    def __init__(self, client: Client, traffic: Traffic, units: Sequence[Unit]) -> None:
        self.client, self.traffic, self.units = client, traffic, units
        self._services = {u.model: u.fixtures[0] for u in units if is_service(u.fixtures[0])}
        graphs = [unit for unit in units if not is_service(unit.fixtures[0])]
        self.tensors = TensorRoutes(client, [n for n in traffic.formats if n in NAMES], graphs)
        self._apis: dict[str, Found | None] = {}
        self._dialogues: dict[Unit, list[Dialogue]] = {}
        self.unsent: dict[Unit, Fault] = {}
        """Why a unit has no request in some protocol that the server speaks."""
        self.warnings = self.tensors.warnings

    @property
    def candidates(self) -> list[str]:
        """The protocols that it may speak. Those of services all tell their readiness alike."""
        return [
            *self.tensors.candidates,
            *SERVICES[:1] * bool(self._services and not self.client.address.is_grpc),
        ]

    def _api(self, unit: Unit) -> Found | None:
        """Of the service that the unit is of, or whose folder holds its graph."""
        if (name := _service_id(unit)) not in self._apis:
            self._apis[name] = self._find(name) if name in self._services else None
        return self._apis[name]

    def _find(self, name: str) -> Found | None:
        client, tensors, fixture = self.client, self.tensors, self._services[name]
        graphs = [unit for unit in tensors.units if _service_id(unit) == name]
        asked = [each for each in self.traffic.formats if each in SERVICES]
        if client.address.is_grpc or (self.traffic.formats and not asked):
            return None
        if graphs and not asked:
            # Below a route of the user's, a request for tensors would be a guess.
            said = tensors.is_recognised if client.address.prefix else tensors.is_spoken
            if said or any(map(tensors.is_routed, graphs)):
                return None
        try:
            own_name = served_as(client.config, fixture).name
            return find_api(client, name, own_name, service_of(fixture), asked)
        except NoApi:
            if graphs and client.address.prefix and tensors.is_spoken:
                return None
            if graphs and not client.address.prefix:  # their refusals say why
                return None
            raise

    def is_meant(self, unit: Unit) -> bool:
        """Not so for a case that has no form for the way in which its model is tested."""
        if self.dialogues(unit):
            return True
        if is_service(unit.fixtures[0]):
            has_graph = any(_service_id(each) == unit.model for each in self.tensors.units)
            return not (self._api(unit) or has_graph)
        return not self._api(unit) and (
            self.client.address.is_grpc or not self.tensors.is_routed(unit)
        )

    def dialogues(self, unit: Unit) -> list[Dialogue]:
        """Its good requests, in each encoding."""
        if unit not in self._dialogues:
            found, api, first = list[Dialogue](), self._api(unit), unit.fixtures[0]
            if not is_service(first) and not api:
                found, lack = self.tensors.dialogues(unit)
                self.unsent |= {unit: lack} if lack else {}
            elif is_service(first) and api:
                with suppress(Unsupported):  # a batch, for a route that takes one item
                    made = self.made(first, partial(service_case, first), api.protocol.name)
                    found = [
                        [call] for call in calls_of(self.client, made, api.protocol.name).values()
                    ]
            self._dialogues[unit] = found
        return self._dialogues[unit]

    def made(self, source: Fixture, case: Callable[[], Case[Any, Any]], name: str) -> Fixture:
        """A fixture of this case, for this server. May raise Unsupported."""
        if not (api := self._apis.get(source.model)):
            return self.tensors.made(source, case, name)
        model = served_as(self.client.config, source)
        return encoded(
            source, case, api.protocol, Target(model, service=service_of(source), route=api.route)
        )

    def passed(self) -> dict[str, list[list[Dialogue]]]:
        """By model and unit, what it has answered rightly, for the checks that build on that."""
        right: dict[str, list[list[Dialogue]]] = {}
        for unit, dialogues in self._dialogues.items():
            if own := [each for each in dialogues if all(call.passed for call in each)]:
                right.setdefault(unit.folder, []).append(own)
        return right

    def caches(self, call: Call) -> bool:
        """Whether it says that it answers a repeated request of this model from a cache."""
        model, form = (
            served_as(self.client.config, call.fixture),
            protocol_named(call.exchange.format),
        )
        return bool(self.client.ask(form.caches_replies(model, self.client.address.is_grpc)))


def _service_id(unit: Unit) -> str:
    return manifest_of(unit.fixtures[0]).part_of or unit.model
