"""Records one model of an Open Inference Protocol server."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from fixturegen.cases.sources import sources_of
from fixturegen.cases.sources.base import Draft
from fixturegen.cases.workshop import Workshop
from fixturegen.config.lookup import Config, adjusted
from fixturegen.config.rules import ModelRule
from fixturegen.core.case import Case
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import EXACT, Tolerance
from fixturegen.formats.base import Target
from fixturegen.formats.json.expectations import nothing_to_check
from fixturegen.formats.stored import digest
from fixturegen.formats.v2 import FORMAT
from fixturegen.recording import noise
from fixturegen.recording.asking import Timed, ask_repeatedly, is_clock
from fixturegen.recording.echoes import Echoes
from fixturegen.recording.remote import RemoteEngine, RemoteModel
from fixturegen.recording.shelf import Take
from fixturegen.tensors.arrays import to_array
from fixturegen.tensors.compare import compare

Replies = Sequence[Timed[Tensors]]


class TensorRecorder:
    def __init__(self, engine: RemoteEngine, config: Config, echoes: Echoes) -> None:
        self._engine, self._config, self._echoes = engine, config, echoes
        self._id = engine.served_as.name
        self._drafts: dict[str, Draft] = {}
        self.warnings: list[str] = []

    def record(self) -> dict[str, Take | Fault]:
        config, changing = self._config, set[str]()
        if config.is_thorough(self._id):
            # A suite drops cases whose answers are unsteady, so it must not see ids and times.
            rules = [*config.rules.model, ModelRule("**", thorough=False)]
            plain = self._record(replace(config, rules=replace(config.rules, model=rules)), ())
            limits = [r.tolerance for r in plain.values() if isinstance(r, Take)]
            if not limits:
                return plain
            changing = {name for case in limits for name in case if case[name].compare != "values"}
        return self._record(config, changing)

    def _record(self, config: Config, changing: Collection[str]) -> dict[str, Take | Fault]:
        shop = Workshop(RemoteModel(self._engine, config, changing))
        self._drafts = {}
        for source in sources_of(shop.model.found, config):
            if source.fault:
                raise source.fault
            for draft in source.drafts(shop):
                shop.taken.add(draft.name.casefold())
                if not config.skip_reason(self._id, draft.name):
                    self._drafts[draft.name] = draft
        self.warnings = [f"{self._id}: {warning}" for warning in shop.warnings]
        questions = {name: draft.inputs for name, draft in self._drafts.items()}
        answers, faults = ask_repeatedly(questions, self._engine.ask)
        results = dict(self._results(answers)) | faults
        return {name: results[name] for name in questions}

    def _results(self, answers: Mapping[str, Replies]) -> Iterator[tuple[str, Take | Fault]]:
        runs: dict[str, dict[str, list[Tensor]]] = defaultdict(dict)
        steady = {case: asked for case, asked in answers.items() if _same_outputs(asked)}
        for case, asked in steady.items():
            for name in asked[0].content:
                runs[name][case] = [answer.content[name] for answer in asked]
        learned = {name: _tolerances(cases, steady) for name, cases in runs.items()}
        outputs, limits = {}, {}
        for case in answers:
            if case not in steady:
                problem = "the names or types of its outputs change between equal requests"
                yield case, Fault("nothing-to-check", problem, "Check the server's replicas")
                continue
            own = {name: learned[name][case] for name in steady[case][0].content}
            outputs[case], limits[case] = self._stored(case, steady[case][0].content, own)
            try:
                yield case, self._recorded(self._drafts[case], outputs[case], limits[case])
            except Fault as fault:
                yield case, fault
        if len({digest(self._drafts[case].inputs) for case in outputs}) > 1:
            self.warnings += noise.sameness(self._id, outputs, limits)

    def _stored(
        self, case: str, reply: Tensors, learned: Mapping[str, Tolerance]
    ) -> tuple[Tensors, dict[str, Tolerance]]:
        """The outputs without credentials, and their tolerances under the rules."""
        outputs, limits = {}, {}
        rules = self._config.tolerance_rules(self._id, case)
        for name, tensor in reply.items():
            texts = (self._echoes.hidden(text.decode("latin-1")) for text in tensor.strings)
            outputs[name] = replace(tensor, strings=tuple(text.encode("latin-1") for text in texts))
            limit = learned[name]
            # A suite has also measured how far small errors grow, and knows what padding hides.
            if limit.measured and (probed := (self._drafts[case].measured or {}).get(name)):
                limit = replace(probed, atol=max(probed.atol, limit.atol))
            if outputs[name].strings != tensor.strings and limit.compare == "values":
                limit = replace(limit, compare="shape")
            limits[name] = adjusted(limit, rules, name, tensor.type)
        return outputs, limits

    def _recorded(self, draft: Draft, outputs: Tensors, limits: dict[str, Tolerance]) -> Take:
        changing = [name for name, limit in limits.items() if limit.compare != "values"]
        rules = self._config.tolerance_rules(self._id, draft.name)
        if len(changing) == len(limits) and not any(rule.compare for rule in rules):
            remedy = 'To check types and shapes alone, add a [[tolerance]] with compare = "shape"'
            raise Fault("nothing-to-check", nothing_to_check().problem, remedy)
        for name, tensor in outputs.items():
            if unfit := compare(name, tensor, tensor, limits[name], draft.inputs):
                raise Fault(unfit.code, unfit.message)
        for rule in rules:
            if rule.match == self._id and rule.output not in (None, *outputs):
                problem = f'a rule names the output "{rule.output}", which this model does not have'
                raise Fault("unknown-name", problem, f"It has: {', '.join(outputs)}")
        encoded = FORMAT.encode(Case(draft.inputs, outputs), Target(self._engine.served_as))
        notes = [
            f'"{name}" is compared by type and {limits[name].compare} only' for name in changing
        ]
        warnings = [*draft.warnings, *noise.looseness(outputs, limits)]
        warnings += () if draft.is_probe else encoded.warnings
        details = {"changing": changing}
        return Take(
            encoded, limits, draft.origins, warnings, notes, details, draft.purpose, draft.traits
        )


def _same_outputs(answers: Replies) -> bool:
    kinds = ({name: t.type.name for name, t in answer.content.items()} for answer in answers)
    return len({frozenset(kind.items()) for kind in kinds}) == 1


def _tolerances(
    runs: Mapping[str, Sequence[Tensor]], answers: Mapping[str, Replies]
) -> dict[str, Tolerance]:
    """For one output, by case."""
    limits = {
        case: Tolerance(compare="rank")
        for case, tensors in runs.items()
        if len({tensor.shape for tensor in tensors}) > 1
    }
    runs = {case: tensors for case, tensors in runs.items() if case not in limits}
    floats = {case: tensors for case, tensors in runs.items() if tensors[0].type.inexact}
    scale = max((noise.spread_and_scale(tensors)[1] for tensors in floats.values()), default=0)
    steady = {
        case: tensors
        for case, tensors in floats.items()
        if not _float_changes(tensors, scale, answers[case])
    }
    limits |= noise.measured(steady) if steady else {}
    for case, tensors in runs.items():
        same = case not in floats and len({digest({"": tensor}) for tensor in tensors}) == 1
        limits.setdefault(case, EXACT if same else Tolerance(compare="shape"))
    return limits


def _float_changes(tensors: Sequence[Tensor], scale: float, answers: Replies) -> bool:
    allowed = Tolerance(atol=noise.UNSTEADY * scale)
    if any(compare("", tensors[0], tensor, allowed) for tensor in tensors[1:]):
        return True
    firsts = [float(to_array(tensor).flat[0]) for tensor in tensors if tensor.size]
    return bool(firsts) and is_clock(firsts, answers)
