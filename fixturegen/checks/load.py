"""What was right alone must stay right beside other requests. The round takes a few seconds."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, cycle, islice

from fixturegen.checks.batches import MOST_BYTES, remixed
from fixturegen.checks.calls import Call, Dialogue, Finding, at_once, play
from fixturegen.checks.diagnosis import explained
from fixturegen.checks.server import Server
from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.outcome import Outcome
from fixturegen.core.sample import Prompt
from fixturegen.core.structs import replace
from fixturegen.core.wording import counted, first_few
from fixturegen.protocols import protocol_named
from fixturegen.protocols.encoded import response_bytes
from fixturegen.protocols.services.base import is_service, service_case
from fixturegen.protocols.stored import digest, stored_case
from fixturegen.store.fixtures import Unit, manifest_of

NAME = "under_load"
IN_FLIGHT = 4
_SECONDS, _ROUNDS, _CASES = 4, 3, 32
_QUICK_SECONDS = 0.25
_START, _PROMPTS = 100, 20
"""The characters that make a shared start, and the most that a language model is sent."""
_SHED = (429, 503, "RESOURCE_EXHAUSTED", "UNAVAILABLE")
_BAD_KINDS = ("missing-input", "wrong-shape")  # slips of any client, so safe for production


@dataclass(frozen=True)
class _Wave:
    """Requests that are sent at the same moment."""

    company: str
    dialogues: Sequence[Dialogue]
    bad: Callable[[], None] | None = None


class _Model:
    """The quickest of a model's requests that passed, and what became of them under load."""

    def __init__(self, server: Server, by_unit: Sequence[Sequence[Dialogue]]) -> None:
        self.server, self.call = server, by_unit[0][-1][0]
        service = manifest_of(self.call.fixture).service if is_service(self.call.fixture) else None
        self.generates = bool(service and service.task == "generate")
        light = filter(None, ([*filter(_is_light, dialogues)] for dialogues in by_unit))
        ranked = sorted(light, key=lambda dialogues: _seconds(dialogues[-1]))[:_CASES]
        slowest = max(_QUICK_SECONDS, 2 * _seconds(ranked[0][-1])) if ranked else 0
        self._cases = [each for each in ranked if self.generates or _seconds(each[-1]) <= slowest]
        self.cached = server.caches(self.call)
        self.is_batch_dependent = manifest_of(self.call.fixture).is_batch_dependent
        self.sent, self.shed = 0, ""
        self.failure: Finding | None = None

    def takes(self, count: int) -> bool:
        is_spent = self.generates and self.sent and self.sent + count > _PROMPTS
        return bool(self._cases) and not (self.failure or is_spent)

    @cached_property
    def _by_shape(self) -> list[list[Sequence[Dialogue]]]:
        """A server batches requests of one shape. Only different answers show a mix-up."""
        groups: dict[Hashable, dict[bytes, Sequence[Dialogue]]] = {}
        for dialogues in self._cases:
            first = dialogues[-1][0]
            case = stored_case(first.fixture, first.exchange.format)
            shapes: Hashable = frozenset((name, t.shape) for name, t in case.sample.items())
            if self.generates:
                shapes = _shared_start(first)
            groups.setdefault(shapes, {}).setdefault(digest(case.answer), dialogues)
        return sorted((list(group.values()) for group in groups.values()), key=len, reverse=True)

    def _fresh(self, cases: Sequence[Sequence[Dialogue]], turn: int) -> list[Dialogue]:
        """Each round has another encoding. Under a cache, each request is a new one."""
        chosen = [dialogues[(-1 - turn) % len(dialogues)] for dialogues in cases]
        unseen = (self.cached and remixed(self.server, dialogue[0]) for dialogue in chosen)
        return [
            [new] if new else [c.fresh() for c in old]
            for old, new in zip(chosen, unseen, strict=True)
        ]

    def alike(self, turn: int, count: int) -> list[Dialogue]:
        groups = [group for group in self._by_shape if len(group) > 1] or self._by_shape
        group = groups[turn % len(groups)]
        return self._fresh(
            list(islice(cycle(group), turn * count, turn * count + min(count, len(group)))), turn
        )

    def of_one_shape(self, turn: int, width: int) -> _Wave | None:
        dialogues = self.alike(turn, width)
        if self.cached and len(dialogues) < width:  # two new mixes of few rows may be equal
            dialogues += self.alike(turn, width - len(dialogues))
        return _Wave("other cases of its shape", dialogues) if len(dialogues) > 1 else None

    def repeated(self, turn: int, width: int) -> _Wave:
        return _Wave(
            "copies of itself", self._fresh([self._cases[turn % len(self._cases)]] * width, turn)
        )

    def of_unequal_sizes(self, turn: int, width: int) -> _Wave | None:
        count = min(width, len(self._by_shape))
        groups = islice(cycle(self._by_shape), turn * count, (turn + 1) * count)
        cases = [group[0] for group in groups]
        return _Wave("requests of other sizes", self._fresh(cases, turn)) if count > 1 else None

    def with_a_bad_request(self, turn: int, width: int) -> _Wave:
        dialogues = self.alike(turn, width - 1)
        bad = _bad_request(self.server, dialogues[0][0], _BAD_KINDS[turn % len(_BAD_KINDS)])
        return _Wave("a bad request", dialogues, bad)


def under_load(server: Server, units: Sequence[Unit]) -> Iterator[Finding]:
    passed = server.passed()
    models = {folder: _Model(server, by_unit) for folder, by_unit in passed.items()}
    own = [models[folder] for folder in dict.fromkeys(u.folder for u in units) if folder in models]
    if cached := [model.call.fixture.model for model in own if model.cached]:
        server.warnings.append(
            f"the server caches the replies of {first_few(cached, 5)}, so the cache may have "
            "answered the stored cases. Only requests mixed from their rows are sure to be new"
        )
    if (width := server.traffic.concurrency or IN_FLIGHT) == 1:
        return
    deadline, gone = time.monotonic() + _SECONDS, None
    try:
        for wave in _waves(own, list(models.values()), width):
            _send(wave, models)
            # A server that stalls has used the time up too.
            if time.monotonic() > deadline:
                break
    except EnvironmentFault as fault:
        gone = fault
    yield from (
        model.failure or _passed(model, width)
        for model in models.values()
        if model.failure or (model.sent and model in own)
    )
    if gone:
        raise gone
    if unsent := [model.call.fixture.model for model in own if not model.sent]:
        listed, remedy = (
            first_few(unsent, 5),
            f"Use --only, and cases of under {MOST_BYTES >> 20} MiB",
        )
        server.warnings.append(f"the {_SECONDS} s under load did not reach {listed}. {remedy}")


def _waves(own: Sequence[_Model], everyone: Sequence[_Model], width: int) -> Iterator[_Wave]:
    """The likeliest to show a fault come first, as time may run out."""

    def beside_another(model: _Model, turn: int, width: int) -> _Wave | None:
        others = [other for other in everyone if other is not model and other.takes(0)]
        others = [other for other in others if not other.is_batch_dependent]
        if not others:
            return None
        other = others[(everyone.index(model) + turn) % len(others)]
        dialogues = [*model.alike(turn, width // 2), *other.alike(turn, width // 2)]
        return _Wave("another model's requests", dialogues)

    kinds = (
        *(_Model.of_one_shape, _Model.of_unequal_sizes, _Model.repeated),
        *(_Model.with_a_bad_request, beside_another),
    )
    for turn in range(_ROUNDS):
        for kind in kinds:
            # Joined with other rows, a batch-dependent model's own answer is another one.
            models = (m for m in own if kind is _Model.repeated or not m.is_batch_dependent)
            waves = (kind(model, turn, width) for model in models if model.takes(width))
            yield from filter(None, waves)


def _send(wave: _Wave, models: dict[str, _Model]) -> None:
    calls = list(chain.from_iterable(wave.dialogues))
    for call in calls:
        call.preload()
    jobs: list[Callable[[], object]] = [partial(play, dialogue) for dialogue in wave.dialogues]
    try:
        at_once([*filter(None, [wave.bad]), *jobs])
    finally:
        for dialogue in wave.dialogues:
            model = models[str(dialogue[0].fixture.path.parent)]
            model.sent += len(dialogue)
            wrong = next((call for call in dialogue if call.faults), None)
            if not wrong or model.failure:
                continue
            lasts, reply = _fails_alone(dialogue, wrong), wrong.wrong_reply
            # Beside a bad request it may be a crash, unless good ones alone are too many as well.
            excused = not wave.bad or any(other.shed for other in models.values())
            if reply and reply.status in _SHED and excused and not lasts:
                model.shed = reply.refusal or ""
            else:
                model.failure = _failed(model.server, wave, wrong, lasts)


def _fails_alone(dialogue: Dialogue, wrong: Call) -> bool:
    alone = [call.fresh() for call in dialogue]
    with suppress(EnvironmentFault):
        if wrong.faults[0].code != "timeout":
            play(alone)
    return any(call.faults for call in alone)


def _failed(server: Server, wave: _Wave, wrong: Call, lasts: bool) -> Finding:
    lead = f"{wrong.id} was right alone, and wrong beside {wave.company}"
    if lasts:
        lead += ". Afterwards it was wrong alone too"
    finding = explained(server, wrong, lead)
    others = {each[0].fixture.model for each in wave.dialogues} - {wrong.fixture.model}
    outcome = replace(finding.outcome, id=f"{wrong.fixture.model}/{NAME}")
    return replace(
        finding,
        outcome=outcome,
        check=NAME,
        diagnosis=None if lasts else "load",
        beside=tuple(others),
    )


def _passed(model: _Model, width: int) -> Finding:
    call, said = model.call, f"{counted(model.sent, 'request')}, up to {width} at once"
    notes = (f"the server turns requests away under load: {model.shed}",) if model.shed else ()
    if model.is_batch_dependent:
        said += ", each beside copies of itself, as the model's rows affect each other"
    outcome = Outcome(f"{call.fixture.model}/{NAME}", "passed", message=said, notes=notes)
    return Finding(call.fixture, call.exchange, outcome, check=NAME)


def _bad_request(server: Server, good: Call, kind: str) -> Callable[[], None]:
    """Sends one that is made from a good one, or else `{}`. Only its neighbours are judged."""
    fixture, sent, body, client = good.fixture, good.exchange, b"{}", server.client
    if protocol_named(sent.format).carries_tensors:
        with suppress(ValueError):  # the protocol cannot write a malformed tensor
            case = partial(stored_case, fixture, sent.format)
            made = server.tensors.made(fixture, case, sent.format, negative=True)
            if bad := [e for e in made.exchanges if e.negative and e.encoding == sent.encoding]:
                fixture, sent = made, next((e for e in bad if e.negative == kind), bad[0])
                body = fixture.read(sent.request)

    def send() -> None:
        with suppress(Fault):
            client.send(fixture, sent, body, good.reply_limit, client.new_sequence_id())

    return send


def _shared_start(call: Call) -> str:
    """Prompts that start alike meet in a server's cache of prefixes."""
    (prompt,) = service_case(call.fixture).sample
    assert isinstance(prompt, Prompt)
    return (prompt.turns[0]["content"] if prompt.turns else prompt.text)[:_START]


def _is_light(dialogue: Dialogue) -> bool:
    """Several huge requests at once would take minutes, and gigabytes on both sides."""
    files = (
        (c.fixture, name) for c in dialogue for name in (c.exchange.request, c.exchange.response)
    )
    return sum(response_bytes(fixture, name or "") for fixture, name in files) <= MOST_BYTES


def _seconds(dialogue: Dialogue) -> float:
    return sum(min(call.seconds) for call in dialogue)
