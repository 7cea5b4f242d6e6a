"""Records a language model's greedy texts from a server that the team trusts."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing

from fixturegen.checks.client import Client as Prober
from fixturegen.checks.discovery import find_api
from fixturegen.commands.record.bodies import RequestBody
from fixturegen.commands.record.client import Client
from fixturegen.commands.record.recording import RecordedCase, Recording
from fixturegen.config.lookup import Config
from fixturegen.core.case import Case, ServedName
from fixturegen.core.errors import Fault
from fixturegen.core.outcome import Report
from fixturegen.core.sample import Answer, Expected, Prompt, Service
from fixturegen.core.secrets import SHORTEST_SECRET, secrets_in_text
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tolerance import Tolerance
from fixturegen.protocols.base import Route, Target
from fixturegen.protocols.json.documents import parse
from fixturegen.protocols.services.chat import CHAT, STREAM, is_greedy, prompt_in, ranked_tokens
from fixturegen.report.console import Console
from fixturegen.tasks import prompt_samples as samples
from fixturegen.tasks.base import Probe
from fixturegen.tasks.continuations import Continuation, deficit, detail_of, parting, plain
from fixturegen.tasks.generate import COARSE_TIE, SURELY_HELD, TASK, TIE

_SAMPLE_TOKENS, _CHAT_TOKENS, _COMPLETION_TOKENS = 16, 256, 16
_CHOICES = 5
_END_TOKEN = re.compile(r"(<[^<>\s]+>)?")
_NO_TIES = (
    "the server gives no log-probabilities, so each text must recur exactly: "
    "another machine may fail at a near tie"
)


def own_probes(bodies: Mapping[str, RequestBody], is_chat: bool) -> list[Probe] | None:
    """None unless each body asks one model for no more than a greedy text."""
    if not all(is_greedy(body.data) for body in bodies.values()):
        return None
    prompts = {name: prompt_in(body.data) for name, body in bodies.items()}
    models = {str(parse(body.data).get("model")) for body in bodies.values()}
    if len(models) > 1 or any(bool(prompt.turns) != is_chat for prompt in prompts.values()):
        return None
    usual = _CHAT_TOKENS if is_chat else _COMPLETION_TOKENS
    return [
        Probe(
            name,
            replace(prompt, max_tokens=prompt.max_tokens or usual),
            "a prompt of your own",
            "stream",
            provenance=bodies[name].origin,
        )
        for name, prompt in prompts.items()
    ]


def sample_probes(is_chat: bool) -> list[Probe]:
    def prompt(turns: samples.Turns) -> Prompt:
        return samples.prompt_of(turns, is_chat, _SAMPLE_TOKENS)

    found = [
        Probe(name, prompt(turns), holds, suspects)
        for name, turns, holds, suspects in samples.short(is_chat)
    ]
    lines = samples.prompt_of(samples.LONG_ANSWER, is_chat, samples.LONG_ANSWER_TOKENS)
    found.append(Probe("long_answer", lines, "an answer of many lines", "stream"))
    counting = prompt(samples.PLAIN["counting"])
    found += [
        Probe("stop_string", replace(counting, stop=(", t", ", s")), "stop strings", "stop"),
        Probe("length_limit", replace(counting, max_tokens=3), "a limit of three tokens", "stop"),
        Probe("natural_end", prompt(samples.ENDINGS[0]), "a short answer", "stop"),
    ]
    for tokens, word in samples.LONG:
        long = prompt(samples.long_chat(tokens // samples.SENTENCE_TOKENS, word))
        found.append(
            Probe(f"long_{tokens}", long, "a long prompt", "truncation", tokens > SURELY_HELD)
        )
    return found


class ChatRecorder:
    """Asks for each text twice whole and once streamed."""

    def __init__(self, client: Client, config: Config, is_chat: bool, model: str) -> None:
        self._client, self._config, self._model = client, config, model
        self._service = Service(
            "generate", "prompt", has_template=is_chat, bounds=TASK.least_bounds
        )
        self._warnings: dict[str, None] = {}

    def record(self, recording: Recording, probes: list[Probe], console: Console) -> Report:
        recording.require_same_service(self._service)
        with closing((prober := Prober(self._client.address, self._config)).transport):
            route = find_api(prober, recording.id, self._model or recording.id, self._service).route
        more = {"top_logprobs" if self._service.has_template else "logprobs": _CHOICES}
        if "logprobs" in route.request:
            route = replace(route, request=route.request | more)
        results: dict[str, RecordedCase | Fault] = {}
        texts = []
        console.start(len(probes))
        for probe in probes:
            try:
                expected = self._expected(probe, route)
                results[probe.name] = self._recorded(probe, expected, route.model)
                texts.append(expected.right.text)
            except Fault as fault:
                if probe.provenance or fault.code != "request-refused" or not probe.suspects:
                    where = probe.provenance or probe.name
                    results[probe.name] = Fault(
                        fault.code, f"{where}: {fault.problem}", fault.remedy
                    )
                else:  # such as a system turn, or a prompt past its context
                    self._warnings[f"{probe.name} is left out, as {fault.problem}"] = None
            console.step(recording.id)
        if len(set(texts)) == 1 and len({repr(probe.item) for probe in probes}) > 1:
            recording.require_same_service(self._service, alike=True)
            self._warnings[f"every prompt of {recording.id} got the same text"] = None
        outcomes = recording.store(
            ServedName(route.model), Signature((), ()), results, self._service
        )
        return Report(tuple(outcomes), (*self._warnings, *recording.warnings))

    def _ask(self, probe: Probe, route: Route, encoding: str = "json") -> tuple[Answer, bytes]:
        path, body, headers = CHAT.request(self._service, (probe.item,), route, encoding)
        data = self._client.answer(path, body, headers).content.body
        try:
            return CHAT.answers(self._service, (probe.item,), route, data, encoding)[0], data
        except ValueError as error:
            raise self._client.garbled(error) from error

    def _require_no_credential(self, text: str, what: str) -> None:
        given = (s for s in self._client.address.secrets if len(s) >= SHORTEST_SECRET)
        if secrets_in_text(text) or any(secret in text for secret in given):
            problem = f"the {what} holds a credential, which is never stored"
            raise Fault("holds-credential", problem, "Take it out of the prompt")

    def _expected(self, probe: Probe, route: Route) -> Expected:
        self._require_no_credential(str(probe.item), "body")
        first, data = self._ask(probe, route)
        self._require_no_credential(first.text or "", "reply")
        detail = detail_of(first)
        if detail.reason not in ("stop", "length"):
            problem = f'its finish_reason is "{detail.reason}", and not "stop" or "length"'
            raise Fault("invalid-reply", problem, "Check the server, or change the prompt")
        if (ties := _ties(first, data)) is None:
            self._warnings[_NO_TIES] = None
        right = replace(detail, others=tuple(ties or ())).answer(first.text or "")
        for encoding, how in (("json", "asked again"), (STREAM, "streamed")):
            if deficit(right, again := self._ask(probe, route, encoding)[0]) > TIE:
                problem = f"the text changes when it is {how}: {parting(right, again)}"
                remedy = "Check that the server is greedy at temperature 0, and how it streams"
                raise Fault("unsteady-answer", self._client.address.redacted(problem), remedy)
        return Expected(right, {}, probe.suspects, probe.may_refuse, detail.prompt_tokens)

    def _recorded(self, probe: Probe, expected: Expected, model: str) -> RecordedCase:
        api, purpose = CHAT.apis_for(self._service)[0], f"This case holds {probe.holds}."
        route = Route(api.paths[0], api.request, model=model)
        target = Target(ServedName(model), service=self._service, route=route, served=lambda a: a)
        return RecordedCase(
            CHAT.encode(Case((probe.item,), (expected,)), target),
            {"answers": Tolerance(atol=TASK.least_bounds["float32"])},
            {"items": "recorded" if probe.provenance else "synthetic"},
            purpose=purpose,
        )


def _ties(answer: Answer, data: bytes) -> list[Continuation] | None:
    """The choices that the server nearly made. None if its reply does not show them."""
    places, is_cut = ranked_tokens(data), detail_of(answer).reason == "length"
    spelt = b"".join(token for token, _ in places).decode(errors="replace")
    if not places or plain(answer.text)[:-8] not in plain(spelt):
        return None

    def near() -> Iterator[Continuation]:
        before = b""
        for count, (token, choices) in enumerate(places, 1):
            for other, logprob in choices.items():
                if other != token and (below := max(choices.values()) - logprob) <= COARSE_TIE:
                    ends = _END_TOKEN.fullmatch(other.decode(errors="replace"))
                    reason = "stop" if ends else "length" * (is_cut and count == len(places))
                    text = (before + (b"" if ends else other)).decode(errors="replace")
                    yield Continuation(text, reason, round(below, 3))
            before += token

    return list(near())
