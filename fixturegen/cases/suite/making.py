"""Runs scenarios until each has a case that the model takes, and the suite is strong."""

import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence

from fixturegen.cases import stepping
from fixturegen.cases.calibrate import STEADY, Calibration
from fixturegen.cases.sources.base import Draft
from fixturegen.cases.suite import contents, scenarios
from fixturegen.cases.suite.compose import Scene, compose
from fixturegen.cases.suite.scenarios import Scenario, Setting
from fixturegen.cases.suite.settling import settle
from fixturegen.cases.suite.strength import Probed, Strength, batch_dependent
from fixturegen.cases.suite.subject import Subject
from fixturegen.cases.synthesis.judge import judge
from fixturegen.cases.tolerances import tolerances
from fixturegen.cases.workshop import Workshop
from fixturegen.children.child import Died
from fixturegen.config.rules import ToleranceRule
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Tolerance
from fixturegen.core.wording import all_quoted
from fixturegen.engines.base import EngineError
from fixturegen.engines.randomness import varying_outputs
from fixturegen.formats.stored import digest
from fixturegen.store.manifest import InputOrigin

_DRAWS = 4  # of one scene, for values that sit on no tie and differ from the others
_ELEMENTS = 2**20  # of one case, unless the model's first has over half as many
_STEPS = 3
_MORE_TIME = "For a model that is just slow, raise --timeout and add --force"


class Suite:
    def __init__(self, shop: Workshop, subject: Subject, rules: Sequence[ToleranceRule]) -> None:
        self._model, self._probes, self._taken = shop.model, shop.probes, shop.taken
        self._subject, self._rules = subject, rules
        self._calibration = Calibration(shop.probes, subject.flow)
        self.warnings: list[str] = []
        self._cases: dict[bytes, Probed] = {}
        self._found_nothing = False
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
                yield self._draft(scenario, case)
                if scenario.name == "several_rows":
                    self._check_rows(case)
                if scenario.name == "other_values" and case.inputs:
                    waiting.append(contents.first_input_kept(setting, case.inputs))
        yield from self._sequence(setting)
        for scenario in contents.further(setting):
            if self._strength.count and (case := self._cast(scenario)) and self._add(case):
                yield self._draft(scenario, case)
        if self._probes.out_of_time:
            self.warnings.append(f"the suite is cut short, as it ran out of time\n{_MORE_TIME}")
        self.warnings += self._strength.warnings()

    def _add(self, case: Probed) -> bool:
        return self._strength.add(self._under_rules(case))

    def _under_rules(self, case: Probed) -> Probed:
        """As a replay will judge it."""
        limits = tolerances(case.outputs, self._rules, {}, case.tolerance)
        kept = {name: limits[name] for name in case.tolerance if limits[name].compare == "values"}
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
            self._cases[digest(inputs)] = case = Probed(inputs, outputs, noise.tolerance)
            if inputs.keys() == start.keys():
                self._add(case)

    def _varying(self, inputs: Tensors) -> Collection[str]:
        return varying_outputs(self._model.graph, inputs) if self._model.is_random else ()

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
        self, scenario: Scenario, scene: Scene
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
            alike = bool(noise.tolerance) and any(
                _shapes(other.inputs) == _shapes(inputs) and not case.fails(other.outputs)
                for other in self._cases.values()
            )
            shaky = math.inf if self._classifies and case.has_tied_scores else noise.worst
            if noise.worst <= self._calibration.usable:
                yield (barren, alike, max(shaky, STEADY)), case
            if not (barren or alike or shaky > STEADY):
                return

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

    def _check_rows(self, case: Probed) -> None:
        if names := batch_dependent(self._under_rules(case), self._subject.axes, self._probes.run):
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
            fresh = compose(subject, Scene(setting.sized()), f"{self._model.found.id}\0{name}")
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
            if noise.worst > self._calibration.usable:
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
