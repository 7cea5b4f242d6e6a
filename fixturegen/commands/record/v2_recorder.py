"""Records the models of an Open Inference Protocol server, from their metadata."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from fixturegen.commands.record import tolerances
from fixturegen.commands.record.changes import SAMPLED, Difference, is_incidental, unsteady
from fixturegen.commands.record.client import Client, Timed, ask_repeatedly
from fixturegen.commands.record.recording import RecordedCase, Recording, is_usable_id
from fixturegen.commands.record.replies import Credentials
from fixturegen.commands.record.v2_server import (
    NotRecordable,
    RemoteEngine,
    RemoteModel,
    listed_models,
    signature_of,
)
from fixturegen.config.lookup import Config, adjusted
from fixturegen.config.rules import ModelRule
from fixturegen.core.case import Case, ServedName
from fixturegen.core.errors import EnvironmentFault, Fault, suggestion
from fixturegen.core.outcome import Outcome, Report, expecting_failure, failure
from fixturegen.core.patterns import is_literal, matches, selected
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import EXACT, Tolerance
from fixturegen.generate.context import BuildContext
from fixturegen.generate.sources import sources_of
from fixturegen.generate.sources.base import Draft
from fixturegen.protocols.base import Target
from fixturegen.protocols.json.expectations import nothing_to_check
from fixturegen.protocols.json.fields import HIDDEN
from fixturegen.protocols.stored import digest
from fixturegen.protocols.v2 import PROTOCOL
from fixturegen.report.console import Console
from fixturegen.store.tree import Tree
from fixturegen.tensors.arrays import to_array
from fixturegen.tensors.compare import compare_all
from fixturegen.transport.address import Address

Replies = Sequence[Timed[Tensors]]
_MODEL_PATH = re.compile(r"(.*?)/v2(?:/models(?:/([^/]+)(?:/versions/([^/]+))?(?:/infer)?)?)?")


def root_and_model(address: Address) -> tuple[Address, ServedName | None]:
    """People paste a model's own URL too."""
    if not (found := _MODEL_PATH.fullmatch(address.prefix)):
        return address, None
    model = ServedName(unquote(found[2]), found[3] or "") if found[2] else None
    return replace(address, prefix=found[1]), model


class ServerRecorder:
    def __init__(
        self, client: Client, tree: Tree, config: Config, console: Console, force: bool
    ) -> None:
        self._client, self._tree, self._config, self._console = client, tree, config, console
        self._force, self._warnings = force, list[str]()

    def record(self, only: Sequence[str], named: ServedName | None) -> Report:
        """Each model is stored as soon as it is whole, so a run that is cut off keeps those."""
        models = {named: None} if named else self._chosen(only)
        outcomes: list[Outcome] = []
        self._console.start(len(models))
        with self._tree.locked():
            for model, unready in models.items():
                reason = self._config.build_xfail_reason(model.name)
                try:
                    found = self._outcomes(model, unready)
                except EnvironmentFault as fault:
                    return Report(tuple(outcomes), tuple(self._warnings), fault)
                outcomes += [expecting_failure(outcome, reason) for outcome in found]
                self._console.step(model.name)
        error = None
        if not any(outcome.status in ("built", "failed") for outcome in outcomes):
            error = Fault("no-fixtures", "nothing was recorded", "See why each model was left out")
        return Report(tuple(outcomes), tuple(self._warnings), error)

    def _chosen(self, only: Sequence[str]) -> dict[ServedName, str | None]:
        """With the reason for those that are not ready."""
        if only and all(map(is_literal, only)):  # not every server keeps a list, or shows it
            return dict.fromkeys(map(ServedName, only))
        listed = listed_models(self._client)
        if listed is None:
            raise Fault(
                "no-metadata",
                f"{self._client.address} does not list any Open Inference Protocol models",
                "Name each with --only. For a server with its own JSON, give --requests FILE",
            )
        for pattern in only:
            if not any(matches(pattern, name) for name in listed):
                self._warnings += [
                    f'--only "{pattern}" matches nothing. {suggestion(pattern, listed)}'
                ]
        return {ServedName(name): why for name, why in listed.items() if selected(only, name)}

    def _outcomes(self, model: ServedName, unready: str | None) -> list[Outcome]:
        if reason := self._config.skip_reason(model.name):
            return [Outcome(model.name, "skipped", "skip-rule", reason)]
        if unready:
            return [
                Outcome(model.name, "skipped", "not-ready", self._client.address.quoted(unready))
            ]
        try:
            return self._record(model)
        except NotRecordable as reason:
            return [Outcome(model.name, "skipped", "not-recordable", str(reason))]
        except Fault as fault:
            return [failure(model.name, fault)]

    def _record(self, model: ServedName) -> list[Outcome]:
        if not is_usable_id(model.name):
            problem = "its name cannot be that of a folder"
            raise Fault("invalid-name", problem, "Record its URL with --requests and --name")
        recording = Recording(self._tree, model.name, self._force)
        signature = signature_of(self._client, model)
        if other := self._served.get(model.name):
            problem = f'OUT has {other}, which is served as "{model.name}" too'
            raise Fault("name-clash", problem, "Record into another OUT")
        recording.require_same_model(model, signature)
        engine = RemoteEngine(self._client, model, signature)
        recorder = _ModelRecorder(engine, self._config, Credentials(self._client.address.secrets))
        outcomes = recording.store(model, signature, recorder.record())
        self._warnings += recorder.warnings + recording.warnings
        return outcomes

    @cached_property
    def _served(self) -> dict[str, str]:
        """The ids of built models by served name, of which a server can have only one."""
        built = (m for m in self._tree.contents()[0].values() if m.maker == "build")
        return {manifest.served_as.name: manifest.model for manifest in built}


class _ModelRecorder:
    def __init__(self, engine: RemoteEngine, config: Config, credentials: Credentials) -> None:
        self._engine, self._config, self._credentials = engine, config, credentials
        self._id = engine.served_as.name
        self._drafts: dict[str, Draft] = {}
        self.warnings: list[str] = []

    def record(self) -> dict[str, RecordedCase | Fault]:
        config, changing = self._config, set[str]()
        if config.is_thorough(self._id):
            # A suite drops cases whose answers are unsteady, so it must not see ids and times.
            rules = [*config.rules.model, ModelRule("**", thorough=False)]
            plain = self._record(replace(config, rules=replace(config.rules, model=rules)), ())
            limits = [r.tolerance for r in plain.values() if isinstance(r, RecordedCase)]
            if not limits:
                return plain
            changing = {name for case in limits for name in case if case[name].compare != "values"}
        return self._record(config, changing)

    def _record(self, config: Config, changing: Collection[str]) -> dict[str, RecordedCase | Fault]:
        context = BuildContext(RemoteModel(self._engine, config, changing))
        self._drafts = {}
        for source in sources_of(context.model.found, config):
            if source.fault:
                raise source.fault
            for draft in source.drafts(context):
                context.taken.add(draft.name.casefold())
                if not config.skip_reason(self._id, draft.name):
                    self._drafts[draft.name] = draft
        self.warnings = [f"{self._id}: {warning}" for warning in context.warnings]
        answers, faults = ask_repeatedly(self._drafts, self._ask)
        results = dict(self._results(answers)) | faults
        return {name: results[name] for name in self._drafts}

    def _ask(self, case: str) -> Timed[Tensors]:
        answer = self._engine.ask(self._drafts[case].inputs)
        outputs, rules = dict(answer.content), self._config.tolerance_rules(self._id, case)
        for name, tensor in ((n, t) for n, t in answer.content.items() if t.strings):
            texts = [text.decode("latin-1") for text in tensor.strings]
            if adjusted(EXACT, rules, name, tensor.type).compare == "values":
                self._credentials.require_no_lookalike(texts, f'"{name}"')
            hidden = (self._credentials.hidden(text, name).encode("latin-1") for text in texts)
            outputs[name] = replace(tensor, strings=tuple(hidden))
        return replace(answer, content=outputs)

    def _results(
        self, answers: Mapping[str, Replies]
    ) -> Iterator[tuple[str, RecordedCase | Fault]]:
        requests = {case: digest(self._drafts[case].inputs) for case in answers}
        learned = {}
        for name in {name: None for asked in answers.values() for name in asked[0].content}:
            runs = {
                case: [Timed(a.content[name], a.sent, a.seconds) for a in asked]
                for case, asked in answers.items()
                if all(name in answer.content for answer in asked)
            }
            learned[name] = self._tolerances(name, runs, requests)
        outputs, limits = {}, {}
        for case, asked in answers.items():
            own = {name: learned[name].get(case, EXACT) for name in asked[0].content}
            try:
                steady = self._steady(case, [answer.content for answer in asked], own)
                yield case, self._recorded(self._drafts[case], asked[0].content, steady)
                outputs[case], limits[case] = asked[0].content, steady
            except Fault as fault:
                yield case, fault
        if len({requests[case] for case in outputs}) > 1 and tolerances.all_alike(outputs, limits):
            self.warnings.append(tolerances.ALL_ALIKE.format(self._id))

    def _tolerances(
        self, name: str, runs: Mapping[str, Sequence[Timed[Tensor]]], requests: Mapping[str, object]
    ) -> dict[str, Tolerance]:
        """For one output, by case."""
        tensors = {case: [answer.content for answer in asked] for case, asked in runs.items()}
        samples = [
            Difference(requests[case], [_first_values(t) for t in tensors[case]], runs[case])
            for case in runs
        ]
        strings = (text for each in tensors.values() for text in each[0].strings)
        if is_incidental(name, samples) or any(HIDDEN.encode() in text for text in strings):
            return dict.fromkeys(runs, Tolerance(compare="shape"))
        limits = tolerances.measured({c: ts for c, ts in tensors.items() if ts[0].type.inexact})
        for case in runs:
            # A suite has also measured how far small errors grow, and knows what padding hides.
            probed = (self._drafts[case].measured or {}).get(name)
            if probed and case in limits and limits[case].rtol:
                quiet = all(tensor == tensors[case][0] for tensor in tensors[case])
                limits[case] = probed if quiet else replace(limits[case], mask=probed.mask)
        return limits

    def _steady(
        self, case: str, replies: Sequence[Tensors], learned: Mapping[str, Tolerance]
    ) -> dict[str, Tolerance]:
        """The tolerances under the rules. Raise a Fault unless every reply passes under them."""
        rules, first = self._config.tolerance_rules(self._id, case), replies[0]
        limits = {name: adjusted(learned[name], rules, name, first[name].type) for name in first}
        in_force = {name: tolerances.in_force(limits[name], first[name]) for name in first}
        for reply in replies:
            for mismatch in compare_all(first, reply, in_force, self._drafts[case].inputs):
                if reply is first:
                    raise Fault(mismatch.code, mismatch.message)
                rule = (
                    f'a [[tolerance]] rule with output = "{mismatch.tensor}" and compare = "rank"'
                )
                raise unsteady(mismatch.message, rule)
        return limits

    def _recorded(
        self, draft: Draft, outputs: Tensors, limits: dict[str, Tolerance]
    ) -> RecordedCase:
        changing = [name for name, limit in limits.items() if limit.compare != "values"]
        rules = self._config.tolerance_rules(self._id, draft.name)
        if len(changing) == len(limits) and not any(rule.compare for rule in rules):
            remedy = 'To check types and shapes alone, add a [[tolerance]] with compare = "shape"'
            raise Fault("nothing-to-check", nothing_to_check().problem, remedy)
        for rule in rules:
            if rule.match == self._id and rule.output not in (None, *outputs):
                problem = f'a rule names the output "{rule.output}", which this model does not have'
                raise Fault("unknown-name", problem, f"It has: {', '.join(outputs)}")
        encoded = PROTOCOL.encode(Case(draft.inputs, outputs), Target(self._engine.served_as))
        notes = [
            f'"{name}" is compared by type and {limits[name].compare} only' for name in changing
        ]
        warnings = [*draft.warnings, *tolerances.looseness(outputs, limits)]
        warnings += () if draft.is_probe else encoded.warnings
        details = {"changing": changing}
        return RecordedCase(
            encoded, limits, draft.origins, warnings, notes, details, draft.purpose, draft.traits
        )


def _first_values(tensor: Tensor) -> list[Any]:
    values: list[Any] = to_array(tensor).reshape(-1)[:SAMPLED].tolist()
    return values
