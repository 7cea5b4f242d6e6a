"""Finds requests that a model runs: a made-up case, and the start of a suite."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.data.array import load_array_file
from fixturegen.data.picture import load_image
from fixturegen.generate.bind import require_fit
from fixturegen.generate.calibrate import Calibration
from fixturegen.generate.carry import find_carry
from fixturegen.generate.drafts import CaseRules, Draft
from fixturegen.generate.suite.analysis import ModelAnalysis
from fixturegen.generate.suite.baseline import find_baseline
from fixturegen.generate.suite.builder import Suite
from fixturegen.generate.suite.compose import RequestSpec, compose
from fixturegen.generate.suite.roles import made_consistent, padded_inputs, padding_trait
from fixturegen.generate.synthesis.api import find_inputs, warnings_for
from fixturegen.generate.synthesis.search import Found, TensorOracle
from fixturegen.generate.verify import require_small_outputs
from fixturegen.model.engine import EngineError
from fixturegen.model.onnx_model import Model
from fixturegen.processes.child import Died
from fixturegen.store.manifest import InputOrigin

_DRAWS = 6


class InputMaker:
    def __init__(self, model: Model, calibration: Calibration) -> None:
        self._model, self._calibration = model, calibration
        self._signature, self._probes = model.graph.signature, calibration.probes

    def make_up(self, rules: CaseRules, case: str, index: int, given: Tensors) -> Draft:
        model = self._model.for_case(case)
        rule, files, warnings = self._read_rule(rules, given)
        inputs: Tensors = files | dict(given)
        if rule.inputs or not given or any(p.name not in given for p in model.signature.inputs):
            if isinstance(model.engine, EngineError):
                raise Fault(
                    "no-engine",
                    "it has no test data, and ONNX Runtime cannot load it to make some: "
                    f"{model.runtime}",
                    "Mend the model, record a data set, or set `library` in a [[model]] rule",
                )
            found = self._search(rule, index, inputs, model.run)
            warnings += warnings_for(found)
            inputs = found.inputs if given or model.is_random else self._untied(rule, found, case)
        origins: dict[str, InputOrigin] = {
            name: "data" if name in given else "configured" if name in rule.inputs else "synthetic"
            for name in inputs
        }
        return Draft(case, inputs, origins, warnings=warnings)

    def suite(
        self, rules: CaseRules, others: Iterable[Draft], taken: Collection[str], warnings: list[str]
    ) -> Iterator[Draft]:
        """It starts from the model's `others` if it can. Its `warnings` replace theirs."""
        rule, files, _ = self._read_rule(rules)
        given = list(others)
        warnings.clear()
        # A rule's photo is a sample to vary, unlike its other values.
        photos = {name: tensor for name, tensor in files.items() if rule.inputs[name].image}
        real = [_own(draft) | photos for draft in given]
        starts = [own for own in real if any(tensor.size for tensor in own.values())]
        problem = ""
        for own in (*starts, {}):
            try:
                analysis = self._analyse(rule, own | files, real if own else ())
                break
            except Fault as fault:
                problem = fault.problem.partition("\n")[0]
        else:
            if given:  # or else its one case has failed, and says why
                warnings.append(f"weak-fixture: there is no suite, as {problem}")
            return
        if starts and not own:
            warnings.append(f"weak-fixture: the suite cannot start from your data: {problem}")
        suite = Suite(self._model, self._calibration, analysis, rules.tolerance_rules, taken)
        yield from suite.drafts([draft.inputs for draft in given if not draft.unsent])
        warnings += suite.warnings

    def padding_of(self, inputs: Tensors) -> dict[str, str]:
        return padding_trait(padded_inputs(self._signature, self._model.flow, inputs))

    def _search(self, rule: ModelRule, index: int, given: Tensors, oracle: TensorOracle) -> Found:
        signature, flow, model_id = self._signature, self._model.flow, self._model.found.id

        def bounded(inputs: Tensors) -> Tensors:
            require_small_outputs(signature, inputs)
            return oracle(inputs)

        find = partial(find_inputs, signature, flow, model_id, index, rule, given, bounded)
        with suppress(Fault):  # a role may be misread
            return find(partial(made_consistent, signature, flow, {*given, *rule.inputs}))
        return find()

    def _analyse(self, rule: ModelRule, own: Tensors, real: Sequence[Tensors]) -> ModelAnalysis:
        def oracle(inputs: Tensors) -> Tensors:
            try:
                return self._probes.run(inputs)
            except Died as death:
                raise EngineError(f"it {death.problem}", unimplemented=True) from death

        found, carry = self._search(rule, 0, own, oracle), find_carry(self._signature, rule.carry)
        return ModelAnalysis(self._signature, self._model.flow, rule, carry, found, real)

    def _untied(self, rule: ModelRule, found: Found, case: str) -> Tensors:
        """A made-up request or, if it sits on a tie, one of the same sizes that does not."""
        model, calibration = self._model, self._calibration

        def is_steady(inputs: Tensors) -> bool:
            noise = calibration.of_given(model, inputs, {}, {})
            return noise.worst <= calibration.usable and not noise.is_tied

        if is_steady(found.inputs) or self._probes.out_of_time:
            return found.inputs
        analysis = ModelAnalysis(self._signature, model.flow, rule, {}, found, ())
        find_baseline(analysis, calibration, large=False, random=False)
        seeds = (f"{model.found.id}\0{case}\0{draw}" for draw in range(_DRAWS))
        drawn = (compose(analysis, RequestSpec(), seed) for seed in seeds)
        return next(filter(is_steady, drawn), found.inputs)

    def _read_rule(
        self, rules: CaseRules, given: Collection[str] = ()
    ) -> tuple[ModelRule, dict[str, Tensor], list[str]]:
        """What the rule says of this model's other inputs, those from files, and warnings."""
        rule, signature = rules.rule, self._signature
        ports = {port.name: port for port in signature.inputs + signature.overridable}
        dims = sorted({d for p in ports.values() for d in p.shape or () if isinstance(d, str)})
        warnings = rules.unknown("input", rule.inputs, list(ports))
        warnings += rules.unknown("dimension", rule.dims, [*dims, *self._model.fixed_dims])
        for name, size in self._model.fixed_dims.items():
            if name in rules.meant and rule.dims.get(name, size) not in (size, [size]):
                problem = f'`dims` sets "{name}" to {rule.dims[name]}, but config.pbtxt to {size}'
                raise Fault("invalid-input-rule", problem, f'Take "{name}" out of `dims`')
        rule = replace(
            rule,
            inputs={n: spec for n, spec in rule.inputs.items() if n in ports and n not in given},
            dims={name: size for name, size in rule.dims.items() if name in dims},
        )
        files = {}
        for name, spec in rule.inputs.items():
            if file := spec.file or spec.image:
                path, port = rules.files[file], ports[name]
                tensor = load_image(path, spec, port) if spec.image else load_array_file(path)
                require_fit(path, tensor, port, "input")
                files[name] = replace(tensor, name=None)
        return rule, files, warnings


def _own(draft: Draft) -> dict[str, Tensor]:
    return {
        name: replace(tensor, name=None, annotations=b"")
        for name, tensor in draft.inputs.items()
        if draft.origins[name] in ("recorded", "data")
        or not tensor.size  # an empty cache fits them
    }
