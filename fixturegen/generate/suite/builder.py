"""Runs scenarios until each has a case that the model takes, and the suite is strong."""

import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence

from fixturegen.config.rules import ToleranceRule
from fixturegen.core.case import BatchAxes, Case, TensorCase
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import DEFAULT_PRECISION, Precision, Tolerance
from fixturegen.core.wording import all_quoted
from fixturegen.generate import stepping
from fixturegen.generate.calibrate import STEADY, Calibration, Noise
from fixturegen.generate.drafts import Draft
from fixturegen.generate.suite import contents, scenarios
from fixturegen.generate.suite.analysis import ModelAnalysis
from fixturegen.generate.suite.baseline import Baseline, find_baseline
from fixturegen.generate.suite.compose import RequestSpec, compose
from fixturegen.generate.suite.scenarios import Scenario
from fixturegen.generate.suite.strength import (
    Strength,
    batch_axes,
    batch_dependent,
    fails,
    has_tied_scores,
)
from fixturegen.generate.synthesis.judge import judge
from fixturegen.generate.tolerances import tolerances
from fixturegen.model.engine import EngineError
from fixturegen.model.onnx_model import Model
from fixturegen.model.randomness import varying_outputs
from fixturegen.processes.child import Died
from fixturegen.protocols.stored import digest
from fixturegen.store.manifest import InputOrigin
from fixturegen.tensors.noise import at_precision
from fixturegen.tensors.ties import Fit

_DRAWS = 4  # of one spec, for values that sit on no tie and differ from the others
_ELEMENTS = 2**20  # of one case, unless the model's first has over half as many
_STEPS = 3
_TILED = ("new_values", "other_values", "several_rows")
_MORE_TIME = "For a model that is just slow, raise --timeout and add --force"


class Suite:
    def __init__(
        self,
        model: Model,
        calibration: Calibration,
        analysis: ModelAnalysis,
        rules: Sequence[ToleranceRule],
        taken: Collection[str],
    ) -> None:
        self._model, self._calibration, self._probes = model, calibration, calibration.probes
        self._analysis, self._rules, self._taken = analysis, rules, taken
        self.warnings: list[str] = []
        self._cases: dict[bytes, TensorCase] = {}
        self._found_nothing = False
        self._takes_half = False
        """Whether some ordinary case comes through float16, so that a server may well use it."""
        self._classifies = any(s.op.endswith(("Classifier", "ArgMax")) for s in analysis.flow.steps)
        # An operand has no neutral value, and a rule's zeros are meant.
        exempt = analysis.structural | analysis.ruled
        needed = [
            n for n, p in analysis.ports.items() if n not in exempt and 0 not in (p.shape or ())
        ]
        flags = analysis.free("bool") + analysis.with_role("mask")
        self._strength = Strength(needed, flags, self._probes.run, bool(analysis.ports))

    def drafts(self, given: Sequence[Tensors]) -> Iterator[Draft]:
        """`given` are the requests that the model has already."""
        self._begin(given)
        large, model = self._most > _ELEMENTS, self._model
        sizes = find_baseline(self._analysis, self._calibration, large, model.is_random)
        baseline = Baseline(self._analysis, sizes, model.max_batch)
        usual = self._analysis.axes.resolve(baseline.sized()).shapes
        twin = any(_shapes(case.sample) == usual for case in self._cases.values())
        names = ["other_values"] if twin else ["new_values", "other_values"]
        waiting = deque(contents.same_shape(baseline, name) for name in names)
        waiting += [*scenarios.by_size(baseline), *contents.by_content(baseline)]
        while waiting:
            if case := self._case_for(scenario := waiting.popleft()):
                self._add(case)
                axes = self._batch_axes(baseline, case) if scenario.name in _TILED else None
                yield replace(self._draft(scenario, case), batch_axes=axes)
                if scenario.name == "several_rows":
                    self._check_rows(case)
                if scenario.name == "other_values" and case.sample:
                    waiting.append(contents.first_input_kept(baseline, case.sample))
        self._check_batch_is_free(baseline)
        yield from self._sequence(baseline)
        for scenario in contents.further(baseline):
            if self._strength.count and (case := self._case_for(scenario)) and self._add(case):
                yield self._draft(scenario, case)
        if self._probes.out_of_time:
            self.warnings.append(f"the suite is cut short, as it ran out of time\n{_MORE_TIME}")
        self.warnings += self._strength.warnings()

    def _add(self, case: TensorCase) -> bool:
        return self._strength.add(self._under_rules(case))

    def _under_rules(self, case: TensorCase, precision: Precision | None = None) -> TensorCase:
        """As a replay will judge it."""
        limits = tolerances(case.answer, self._rules, {}, case.tolerance)
        kept = {
            name: at_precision(
                limit, case.answer[name], precision or limit.precision or DEFAULT_PRECISION
            )
            for name, limit in limits.items()
            if name in case.tolerance and limit.compare == "values"
        }
        return replace(case, tolerance=kept)

    def _leave_out(self, name: str, death: Died) -> None:
        advice = f"\n{_MORE_TIME}" if death.code == "timeout" else ""
        self.warnings.append(f'the case "{name}" is left out, as it {death.problem}{advice}')

    def _begin(self, given: Sequence[Tensors]) -> None:
        start = self._analysis.start
        outputs = self._probes.run(start)
        self._flaws = judge(self._analysis.signature, start, outputs)
        self._most = max(_ELEMENTS, 2 * _elements(start, outputs))
        for inputs in given:
            try:
                outputs = self._probes.run(inputs)
                noise = self._measure(inputs, outputs)
            except (EngineError, Died):  # its own case says so
                continue
            self._takes_half |= noise.in_half <= Fit.TIED
            self._cases[digest(inputs)] = case = Case(inputs, outputs, tolerance=noise.tolerance)
            if inputs.keys() == start.keys():
                self._add(case)

    def _measure(self, inputs: Tensors, outputs: Tensors) -> Noise:
        varying = varying_outputs(self._model.graph, inputs) if self._model.is_random else {}
        return self._calibration.measure(inputs, outputs, varying)

    def _run(self, inputs: Tensors) -> Tensors | None:
        """The outputs, if the model takes the request and they make a good fixture."""
        if self._probes.out_of_time or _elements(inputs) > self._most:
            return None
        try:
            outputs = self._probes.run(inputs)
        except EngineError:
            return None
        flaws, usual = judge(self._analysis.signature, inputs, outputs), self._flaws
        worse = len(flaws.misshapen) > len(usual.misshapen) or flaws.infinite > usual.infinite
        worse |= len(flaws.with_nan) > len(usual.with_nan)
        # ONNX's reference evaluator gives some results in another type than the graph declares.
        ports = self._analysis.signature.tensor_outputs
        worse |= not all(port.takes_type(outputs[port.name]) for port in ports)
        return None if worse or _elements(inputs, outputs) > self._most else outputs

    def _case_for(self, scenario: Scenario) -> TensorCase | None:
        """A case for the scenario: new, steady, and with something found if that can be."""
        try:
            for spec in scenario.specs:
                if drawn := sorted(self._draws(scenario, spec), key=lambda entry: entry[0]):
                    (empty, alike, _), case = drawn[0]
                    if (empty and self._found_nothing) or (
                        alike and scenario.purpose == contents.SAME_SHAPE
                    ):
                        continue
                    self._found_nothing |= empty
                    self._cases[digest(case.sample)] = case
                    return case
        except Died as death:
            self._leave_out(scenario.name, death)
        return None

    def _draws(
        self, scenario: Scenario, spec: RequestSpec
    ) -> Iterator[tuple[tuple[bool, bool, float], TensorCase]]:
        """Each with its faults, to sort by. They stop at one that has none."""
        for draw in range(_DRAWS):
            seed = f"{self._model.found.id}\0{scenario.name}\0{draw}"
            inputs = compose(self._analysis, spec, seed)
            if digest(inputs) in self._cases:
                continue
            if not (outputs := self._run(inputs)):
                return
            noise = self._measure(inputs, outputs)
            case = Case(inputs, outputs, tolerance=noise.tolerance)
            empty = bool(judge(self._analysis.signature, inputs, outputs).empty)
            judged = self._under_rules(case)
            alike = bool(judged.tolerance) and any(
                _shapes(other.sample) == _shapes(inputs) and not fails(judged, other.answer)
                for other in self._cases.values()
            )
            if scenario.extreme and self._takes_half and noise.in_half == Fit.DAMAGED:
                return
            tied = noise.is_tied or (self._classifies and has_tied_scores(outputs))
            instability = math.inf if tied else noise.worst
            if self._is_usable(noise):
                self._takes_half |= noise.in_half <= Fit.TIED and not scenario.extreme
                yield (empty, alike, max(instability, STEADY)), case
            if not (empty or alike or instability > STEADY):
                return

    def _is_usable(self, noise: Noise) -> bool:
        unfit = Fit.DAMAGED if self._analysis.ranks else Fit.RESHAPED
        fails_in_half = self._takes_half and noise.in_half >= unfit
        return noise.worst <= self._calibration.usable and not fails_in_half

    def _draft(self, scenario: Scenario, case: TensorCase) -> Draft:
        name, analysis = scenario.name, self._analysis
        while name.casefold() in self._taken:
            name += "_too"
        origins: dict[str, InputOrigin] = {
            key: "configured" if key in analysis.ruled else "synthetic" for key in case.sample
        }
        return Draft(
            name,
            case.sample,
            origins,
            computed=case.answer,
            measured=self._without_left_padding(scenario, case),
            purpose=scenario.purpose,
            traits=scenario.traits,
        )

    def _without_left_padding(self, scenario: Scenario, case: TensorCase) -> dict[str, Tolerance]:
        """A causal model attends to nothing there, and engines differ in what they make of it."""
        tolerance, analysis = dict(case.tolerance), self._analysis
        left = any(spec.padding.side == "left" for spec in scenario.specs)
        for mask in analysis.with_role("mask") if left else ():
            for port in analysis.signature.tensor_outputs:
                fits = case.answer[port.name].shape[:-1] == case.sample[mask].shape
                if fits and port.name in tolerance and analysis.shares_length(mask, port):
                    tolerance[port.name] = replace(tolerance[port.name], mask=mask)
        return tolerance

    def _batch_axes(self, baseline: Baseline, case: TensorCase) -> BatchAxes | None:
        steady = {name for name, limit in case.tolerance.items() if limit.compare == "values"}
        if len(baseline.batch) != 1 or steady != case.answer.keys():
            return None
        return batch_axes(case, self._analysis.axes, self._probes.run, baseline.most_rows)

    def _check_batch_is_free(self, baseline: Baseline) -> None:
        axes, analysis = self._analysis.axes, self._analysis
        places = [key for key, axis in axes.at.items() if axis in baseline.batch]
        if not places or baseline.most_rows == 1 or self._probes.out_of_time:
            return
        name, place = places[0]
        counts = {analysis.start[name].shape[place]}
        counts |= {c.sample[name].shape[place] for c in self._cases.values() if name in c.sample}
        if len(counts) > 1:
            return
        [rows] = counts
        inputs = compose(analysis, RequestSpec(baseline.sized(1 if rows > 1 else 2)), "batch")
        try:
            flaws = judge(analysis.signature, inputs, self._probes.run(inputs)).misshapen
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

    def _check_rows(self, case: TensorCase) -> None:
        case = self._under_rules(case, "float32")
        if names := batch_dependent(case, self._analysis.axes, self._probes.run):
            self.warnings.append(
                f"batch-dependent: a row's result in {all_quoted(names[:4])} changes with the "
                "other rows of its batch\nA server that joins requests into batches may differ. "
                "Switch that off, or add a [[tolerance]] rule"
            )

    def _sequence(self, baseline: Baseline) -> Iterator[Draft]:
        """Steps, each of which takes the state that the one before gave."""
        analysis = self._analysis
        signature, carry = analysis.signature, analysis.carry
        if not carry or analysis.rule.steps:
            return
        decodes = stepping.token_input(signature, carry)
        carried = dict.fromkeys(carry.values(), "carried")
        traits = {
            "carried state": f"Check that the server hands on {all_quoted(list(carried)[:2])}"
        }
        case: TensorCase | None = None
        for step in range(_STEPS):
            name = f"sequence_step_{step}"
            fresh = compose(
                analysis, RequestSpec(baseline.sized()), f"{self._model.found.id}\0{name}"
            )
            try:
                if not case:
                    inputs = stepping.first_inputs(signature, carry, fresh)
                else:
                    inputs = stepping.next_inputs(signature, carry, case.sample, case.answer)
                    new = analysis.free("float", "int", "uint", "string") if not decodes else ()
                    inputs |= {key: fresh[key] for key in new if key not in carried}
                if not (outputs := self._run(inputs)):
                    return
                noise = self._measure(inputs, outputs)
            except Died as death:
                self._leave_out(name, death)
                return
            except Fault:  # the pairs were a guess
                return
            if not self._is_usable(noise):
                return
            case = Case(inputs, outputs, tolerance=noise.tolerance)
            self._add(case)
            purpose = "This case takes the state that the step before it gave."
            purpose = purpose if step else "This case starts a sequence, with no state yet."
            draft = self._draft(Scenario(name, purpose, [], traits if step else {}), case)
            yield replace(draft, origins=draft.origins | (carried if step else {}))


def _shapes(inputs: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in inputs.items()}


def _elements(*sides: Tensors) -> int:
    return sum(math.prod(tensor.shape) for tensors in sides for tensor in tensors.values())
