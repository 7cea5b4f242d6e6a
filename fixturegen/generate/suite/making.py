"""Runs scenarios until each has a case that the model takes, and the suite is strong."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

from fixturegen.config.rules import ToleranceRule
from fixturegen.core.case import BatchAxes
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import DEFAULT_PRECISION, Comparison, Precision, Tolerance
from fixturegen.core.wording import all_quoted
from fixturegen.generate import stepping
from fixturegen.generate.calibrate import STEADY, Noise
from fixturegen.generate.context import BuildContext
from fixturegen.generate.sources.base import Draft
from fixturegen.generate.suite import contents, scenarios
from fixturegen.generate.suite.analysis import ModelAnalysis
from fixturegen.generate.suite.baseline import settle
from fixturegen.generate.suite.compose import RequestSpec, compose
from fixturegen.generate.suite.scenarios import Scenario, Setting
from fixturegen.generate.suite.strength import Probed, Strength, batch_axes, batch_dependent
from fixturegen.generate.synthesis.judge import judge
from fixturegen.generate.tolerances import tolerances
from fixturegen.model.engine import EngineError
from fixturegen.model.randomness import varying_outputs
from fixturegen.processes.child import Died
from fixturegen.protocols.stored import digest
from fixturegen.store.manifest import InputOrigin
from fixturegen.tensors.noise import at_precision
from fixturegen.tensors.ties import Fit

_DRAWS = 4  # of one scene, for values that sit on no tie and differ from the others
_ELEMENTS = 2**20  # of one case, unless the model's first has over half as many
_STEPS = 3
_TILED = ("new_values", "other_values", "several_rows")
_MORE_TIME = "For a model that is just slow, raise --timeout and add --force"


class Suite:
    def __init__(
        self, shop: BuildContext, subject: ModelAnalysis, rules: Sequence[ToleranceRule]
    ) -> None:
        self._model, self._probes, self._taken = shop.model, shop.probes, shop.taken
        self._subject, self._rules = subject, rules
        self._calibration = shop.calibration
        self.warnings: list[str] = []
        self._cases: dict[bytes, Probed] = {}
        self._found_nothing = False
        self._takes_half = False
        """Whether some ordinary case comes through float16, so that a server may well use it."""
        self._classifies = any(s.op.endswith(("Classifier", "ArgMax")) for s in subject.flow.steps)
        # An operand has no neutral value, and a rule's zeros are meant.
        unheard = subject.structural | subject.ruled
        heard = [
            n for n, p in subject.ports.items() if n not in unheard and 0 not in (p.shape or ())
        ]
        flags = subject.free("bool") + subject.with_role("mask")
        self._strength = Strength(heard, flags, shop.probes.run, bool(subject.ports))

    def drafts(self, given: Sequence[Tensors]) -> Iterator[Draft]:
        """`given` are the requests that the model has already."""
        self._begin(given)
        bulky, model = self._most > _ELEMENTS, self._model
        sizes = settle(self._subject, self._calibration, bulky, model.is_random)
        setting = Setting(self._subject, sizes, model.max_batch)
        usual = self._subject.axes.resolve(setting.sized()).shapes
        twin = any(_shapes(case.inputs) == usual for case in self._cases.values())
        names = ["other_values"] if twin else ["new_values", "other_values"]
        waiting = deque(contents.same_shape(setting, name) for name in names)
        waiting += [*scenarios.by_size(setting), *contents.by_content(setting)]
        while waiting:
            if case := self._cast(scenario := waiting.popleft()):
                self._add(case)
                axes = self._batch_axes(setting, case) if scenario.name in _TILED else None
                yield replace(self._draft(scenario, case), batch_axes=axes)
                if scenario.name == "several_rows":
                    self._check_rows(case)
                if scenario.name == "other_values" and case.inputs:
                    waiting.append(contents.first_input_kept(setting, case.inputs))
        self._check_batch_is_free(setting)
        yield from self._sequence(setting)
        for scenario in contents.further(setting):
            if self._strength.count and (case := self._cast(scenario)) and self._add(case):
                yield self._draft(scenario, case)
        if self._probes.out_of_time:
            self.warnings.append(f"the suite is cut short, as it ran out of time\n{_MORE_TIME}")
        self.warnings += self._strength.warnings()

    def _add(self, case: Probed) -> bool:
        return self._strength.add(self._under_rules(case))

    def _under_rules(self, case: Probed, precision: Precision | None = None) -> Probed:
        """As a replay will judge it."""
        limits = tolerances(case.outputs, self._rules, {}, case.tolerance)
        kept = {
            name: at_precision(
                limit, case.outputs[name], precision or limit.precision or DEFAULT_PRECISION
            )
            for name, limit in limits.items()
            if name in case.tolerance and limit.compare == "values"
        }
        return replace(case, tolerance=kept)

    def _leave_out(self, name: str, death: Died) -> None:
        advice = f"\n{_MORE_TIME}" if death.code == "timeout" else ""
        self.warnings.append(f'the case "{name}" is left out, as it {death.problem}{advice}')

    def _begin(self, given: Sequence[Tensors]) -> None:
        start = self._subject.start
        outputs = self._probes.run(start)
        self._flaws = judge(self._subject.signature, start, outputs)
        self._most = max(_ELEMENTS, 2 * _elements(start, outputs))
        for inputs in given:
            try:
                outputs = self._probes.run(inputs)
                noise = self._calibration.measure(inputs, outputs, self._varying(inputs))
            except (EngineError, Died):  # its own case says so
                continue
            self._takes_half |= noise.in_half <= Fit.TIED
            self._cases[digest(inputs)] = case = Probed(inputs, outputs, noise.tolerance)
            if inputs.keys() == start.keys():
                self._add(case)

    def _varying(self, inputs: Tensors) -> dict[str, Comparison]:
        return varying_outputs(self._model.graph, inputs) if self._model.is_random else {}

    def _run(self, inputs: Tensors) -> Tensors | None:
        """The outputs, if the model takes the request and they make a good fixture."""
        if self._probes.out_of_time or _elements(inputs) > self._most:
            return None
        try:
            outputs = self._probes.run(inputs)
        except EngineError:
            return None
        flaws, usual = judge(self._subject.signature, inputs, outputs), self._flaws
        worse = len(flaws.misshapen) > len(usual.misshapen) or flaws.infinite > usual.infinite
        worse |= len(flaws.with_nan) > len(usual.with_nan)
        # ONNX's reference evaluator gives some results in another type than the graph declares.
        ports = self._subject.signature.tensor_outputs
        worse |= not all(port.takes_type(outputs[port.name]) for port in ports)
        return None if worse or _elements(inputs, outputs) > self._most else outputs

    def _cast(self, scenario: Scenario) -> Probed | None:
        """A case for the scenario: new, steady, and with something found if that can be."""
        try:
            for scene in scenario.scenes:
                if drawn := sorted(self._draws(scenario, scene), key=lambda entry: entry[0]):
                    (barren, alike, _), case = drawn[0]
                    if (barren and self._found_nothing) or (
                        alike and scenario.purpose == contents.SAME_SHAPE
                    ):
                        continue
                    self._found_nothing |= barren
                    self._cases[digest(case.inputs)] = case
                    return case
        except Died as death:
            self._leave_out(scenario.name, death)
        return None

    def _draws(
        self, scenario: Scenario, scene: RequestSpec
    ) -> Iterator[tuple[tuple[bool, bool, float], Probed]]:
        """Each with its faults, to sort by. They stop at one that has none."""
        for draw in range(_DRAWS):
            seed = f"{self._model.found.id}\0{scenario.name}\0{draw}"
            inputs = compose(self._subject, scene, seed)
            if digest(inputs) in self._cases:
                continue
            if not (outputs := self._run(inputs)):
                return
            noise = self._calibration.measure(inputs, outputs, self._varying(inputs))
            case = Probed(inputs, outputs, noise.tolerance)
            barren = bool(judge(self._subject.signature, inputs, outputs).empty)
            judged = self._under_rules(case)
            alike = bool(judged.tolerance) and any(
                _shapes(other.inputs) == _shapes(inputs) and not judged.fails(other.outputs)
                for other in self._cases.values()
            )
            if scenario.extreme and self._takes_half and noise.in_half == Fit.DAMAGED:
                return
            tied = noise.in_half in (Fit.TIED, Fit.RESHAPED)
            tied |= self._classifies and case.has_tied_scores
            shaky = math.inf if tied else noise.worst
            if self._is_usable(noise):
                self._takes_half |= noise.in_half <= Fit.TIED and not scenario.extreme
                yield (barren, alike, max(shaky, STEADY)), case
            if not (barren or alike or shaky > STEADY):
                return

    def _is_usable(self, noise: Noise) -> bool:
        unfit = Fit.DAMAGED if self._subject.ranks else Fit.RESHAPED
        fails_in_half = self._takes_half and noise.in_half >= unfit
        return noise.worst <= self._calibration.usable and not fails_in_half

    def _draft(self, scenario: Scenario, case: Probed) -> Draft:
        name, subject = scenario.name, self._subject
        while name.casefold() in self._taken:
            name += "_too"
        origins: dict[str, InputOrigin] = {
            key: "configured" if key in subject.ruled else "synthetic" for key in case.inputs
        }
        return Draft(
            name,
            case.inputs,
            origins,
            computed=case.outputs,
            measured=self._without_left_padding(scenario, case),
            purpose=scenario.purpose,
            traits=scenario.traits,
        )

    def _without_left_padding(self, scenario: Scenario, case: Probed) -> dict[str, Tolerance]:
        """A causal model attends to nothing there, and engines differ in what they make of it."""
        tolerance, subject = dict(case.tolerance), self._subject
        left = any(scene.padding.side == "left" for scene in scenario.scenes)
        for mask in subject.with_role("mask") if left else ():
            for port in subject.signature.tensor_outputs:
                fits = case.outputs[port.name].shape[:-1] == case.inputs[mask].shape
                if fits and port.name in tolerance and subject.shares_length(mask, port):
                    tolerance[port.name] = replace(tolerance[port.name], mask=mask)
        return tolerance

    def _batch_axes(self, setting: Setting, case: Probed) -> BatchAxes | None:
        steady = {name for name, limit in case.tolerance.items() if limit.compare == "values"}
        if len(setting.batch) != 1 or steady != case.outputs.keys():
            return None
        return batch_axes(case, self._subject.axes, self._probes.run, setting.most_rows)

    def _check_batch_is_free(self, setting: Setting) -> None:
        axes, subject = self._subject.axes, self._subject
        places = [key for key, axis in axes.at.items() if axis in setting.batch]
        if not places or setting.most_rows == 1 or self._probes.out_of_time:
            return
        name, place = places[0]
        counts = {subject.start[name].shape[place]}
        counts |= {c.inputs[name].shape[place] for c in self._cases.values() if name in c.inputs}
        if len(counts) > 1:
            return
        [rows] = counts
        inputs = compose(subject, RequestSpec(setting.sized(1 if rows > 1 else 2)), "batch")
        try:
            flaws = judge(subject.signature, inputs, self._probes.run(inputs)).misshapen
        except EngineError as error:
            flaws = [str(error)]
        except Died:
            return
        if flaws := [flaw for flaw in flaws if len(flaws) > len(self._flaws.misshapen)]:
            self.warnings.append(
                f'fixed-batch: the batch axis of "{name}" is declared free, but the model works '
                f"only with a batch of {rows}\n{flaws[0]}\nA server that joins requests into "
                "batches will fail. Export the model again, or switch its batching off"
            )

    def _check_rows(self, case: Probed) -> None:
        case = self._under_rules(case, "float32")
        if names := batch_dependent(case, self._subject.axes, self._probes.run):
            self.warnings.append(
                f"batch-dependent: a row's result in {all_quoted(names[:4])} changes with the "
                "other rows of its batch\nA server that joins requests into batches may differ. "
                "Switch that off, or add a [[tolerance]] rule"
            )

    def _sequence(self, setting: Setting) -> Iterator[Draft]:
        """Steps, each of which takes the state that the one before gave."""
        subject = self._subject
        signature, carry = subject.signature, subject.carry
        if not carry or subject.rule.steps:
            return
        decodes = stepping.token_input(signature, carry)
        carried = dict.fromkeys(carry.values(), "carried")
        traits = {
            "carried state": f"Check that the server hands on {all_quoted(list(carried)[:2])}"
        }
        case = None
        for step in range(_STEPS):
            name = f"sequence_step_{step}"
            fresh = compose(
                subject, RequestSpec(setting.sized()), f"{self._model.found.id}\0{name}"
            )
            try:
                if not case:
                    inputs = stepping.first_inputs(signature, carry, fresh)
                else:
                    inputs = stepping.next_inputs(signature, carry, case.inputs, case.outputs)
                    new = subject.free("float", "int", "uint", "string") if not decodes else ()
                    inputs |= {key: fresh[key] for key in new if key not in carried}
                if not (outputs := self._run(inputs)):
                    return
                noise = self._calibration.measure(inputs, outputs, self._varying(inputs))
            except Died as death:
                self._leave_out(name, death)
                return
            except Fault:  # the pairs were a guess
                return
            if not self._is_usable(noise):
                return
            case = Probed(inputs, outputs, noise.tolerance)
            self._add(case)
            purpose = "This case takes the state that the step before it gave."
            purpose = purpose if step else "This case starts a sequence, with no state yet."
            draft = self._draft(Scenario(name, purpose, [], traits if step else {}), case)
            yield replace(draft, origins=draft.origins | (carried if step else {}))


def _shapes(inputs: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in inputs.items()}


def _elements(*sides: Tensors) -> int:
    return sum(math.prod(tensor.shape) for tensors in sides for tensor in tensors.values())
