"""Runs scenarios until each has a case that the model takes, and the suite is strong."""

import math
from collections.abc import Collection, Iterator, Sequence

from fixturegen.cases import stepping
from fixturegen.cases.calibrate import STEADY, USABLE, Calibration, Noise
from fixturegen.cases.sources.base import Draft
from fixturegen.cases.suite import contents, scenarios
from fixturegen.cases.suite.compose import Scene, compose
from fixturegen.cases.suite.scenarios import Scenario, Setting, quoted
from fixturegen.cases.suite.strength import Probed, Strength, batch_dependent
from fixturegen.cases.suite.subject import Subject
from fixturegen.cases.synthesis.judge import judge
from fixturegen.children.child import Died
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Tolerance
from fixturegen.engines.base import EngineError
from fixturegen.engines.model import Model
from fixturegen.engines.probes import Probes
from fixturegen.engines.randomness import varying_outputs
from fixturegen.formats.stored import digest
from fixturegen.store.manifest import InputOrigin

_DRAWS = 4  # of one scene, for values that sit on no tie and differ from the others
_ELEMENTS = 2**20  # of one case, unless the model's first has over half as many
_STEPS = 3
_SAME_SHAPE = "This case has the shapes of another, and other values, so each needs its own reply."


class Suite:
    def __init__(
        self, model: Model, subject: Subject, probes: Probes, taken: Collection[str]
    ) -> None:
        self._model, self._subject, self._probes, self._taken = model, subject, probes, taken
        self._calibration = Calibration(probes, subject.flow)
        self.warnings: list[str] = []
        self._cases: dict[bytes, Probed] = {}
        self._found_nothing = False
        # An operand has no neutral value, and a rule's zeros are meant.
        heard = [n for n in subject.ports if n not in subject.structural | subject.ruled]
        self._strength = Strength(heard, probes.run, bool(subject.ports))

    def drafts(self, given: Sequence[Tensors]) -> Iterator[Draft]:
        """`given` are the requests that the model has already, the subject's start first."""
        self._begin(given)
        setting = self._setting()
        same_shape = [Scene(setting.sized())]
        usual = self._subject.axes.resolve(setting.sized()).shapes
        twins = sum(_shapes(case.inputs) == usual for case in self._cases.values())
        names = ("other_values", "new_values")[: max(2 - twins, 1)]
        for scenario in (
            *(Scenario(name, _SAME_SHAPE, same_shape) for name in names[::-1]),
            *scenarios.by_size(setting),
            *contents.by_content(setting),
        ):
            if found := self._cast(scenario):
                self._strength.add(found[0])
                yield self._draft(scenario, *found)
                if scenario.name == "several_rows":
                    self._check_rows(found[0])
        yield from self._sequence(setting)
        for scenario in contents.further(setting):
            if self._strength.count and (found := self._cast(scenario)):
                yield from [self._draft(scenario, *found)] * self._strength.add(found[0])
        if self._probes.out_of_time:
            self.warnings.append("the suite is cut short, as it ran out of time\nRaise --timeout")
        self.warnings += self._strength.warnings()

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
                self._strength.add(case)

    def _varying(self, inputs: Tensors) -> Collection[str]:
        return varying_outputs(self._model.graph, inputs) if self._model.is_random else ()

    def _setting(self) -> Setting:
        subject, tried = self._subject, []
        for usual in scenarios.usual_sizes(subject, self._most > _ELEMENTS):
            if (sizes := subject.axes.resolve(usual)) not in tried:
                tried.append(sizes)
                try:
                    if self._run(compose(subject, Scene(usual), "usual")):
                        break
                except Died:
                    continue
        else:
            usual = {}
        return Setting(subject, usual, self._model.max_batch)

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

    def _cast(self, scenario: Scenario) -> tuple[Probed, Noise] | None:
        """A case for the scenario: new, steady, and with something found if that can be."""
        try:
            for scene in scenario.scenes:
                if drawn := sorted(self._draws(scenario, scene), key=lambda entry: entry[0]):
                    (barren, alike, _), case, noise = drawn[0]
                    if (barren and self._found_nothing) or (
                        alike and scenario.purpose == _SAME_SHAPE
                    ):
                        continue
                    self._found_nothing |= barren
                    self._cases[digest(case.inputs)] = case
                    return case, noise
        except Died as death:
            self.warnings.append(f'the case "{scenario.name}" is left out, as it {death.problem}')
        return None

    def _draws(
        self, scenario: Scenario, scene: Scene
    ) -> Iterator[tuple[tuple[bool, bool, float], Probed, Noise]]:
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
            if noise.worst <= USABLE:
                yield (barren, alike, max(noise.worst, STEADY)), case, noise
            if not (barren or alike or noise.worst > STEADY):
                return

    def _draft(self, scenario: Scenario, case: Probed, noise: Noise) -> Draft:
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
        tolerance = dict(case.tolerance)
        left = any(scene.padding.side == "left" for scene in scenario.scenes)
        for mask in self._subject.with_role("mask")[:1] if left else ():
            for name, tensor in case.outputs.items():
                if name in tolerance and tensor.shape[:-1] == case.inputs[mask].shape:
                    tolerance[name] = replace(tolerance[name], mask=mask)
        return tolerance

    def _check_rows(self, case: Probed) -> None:
        if names := batch_dependent(case, self._subject.axes, self._probes.run):
            self.warnings.append(
                f"batch-dependent: a row's result in {quoted(names[:4])} changes with the other "
                "rows of its batch\nA server that joins requests into batches may differ. "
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
        traits = {"carried state": f"Check that the server hands on {quoted(list(carried)[:2])}"}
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
                self.warnings.append(f'the case "{name}" is left out, as it {death.problem}')
                return
            except Fault:  # the pairs were a guess
                return
            if noise.worst > USABLE:
                return
            case = Probed(inputs, outputs, noise.tolerance)
            self._strength.add(case)
            purpose = "This case takes the state that the step before it gave."
            purpose = purpose if step else "This case starts a sequence, with no state yet."
            draft = self._draft(Scenario(name, purpose, [], traits if step else {}), case, noise)
            yield replace(draft, origins=draft.origins | (carried if step else {}))


def _shapes(inputs: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in inputs.items()}


def _elements(*sides: Tensors) -> int:
    return sum(math.prod(tensor.shape) for tensors in sides for tensor in tensors.values())
