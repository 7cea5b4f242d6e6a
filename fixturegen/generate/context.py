"""What a source has at hand while it makes its drafts."""

import math
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from fixturegen.config.rules import ModelRule, ToleranceRule
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.generate.bind import require_fit
from fixturegen.generate.calibrate import Calibration
from fixturegen.generate.sources.base import Draft, Recipe, Source, recipe_for
from fixturegen.generate.tolerances import rules_in_data_json
from fixturegen.generate.verify import require_small_outputs
from fixturegen.model.engine import EngineError
from fixturegen.model.flow import Flow
from fixturegen.model.onnx_model import Model
from fixturegen.model.probes import Probes
from fixturegen.store.manifest import InputOrigin

if TYPE_CHECKING:
    from fixturegen.generate.synthesis.search import Found


class BuildContext:
    def __init__(
        self,
        model: Model,
        *,
        verify: bool = False,
        seconds: float = math.inf,
        taken: Collection[str] = (),
    ) -> None:
        model.require_tensors()
        self.model, self.verify, self.seconds = model, verify, seconds
        self.taken = set(taken)
        """Names that a group may not give to a case."""
        self.warnings: list[str] = []
        """About a group as a whole."""
        self._own_rules: tuple[ToleranceRule, ...] = ()
        for name in model.found.tolerance_files:
            self._own_rules += rules_in_data_json(os.path.join(model.found.folder, name))
        self.probes = Probes(model, seconds)
        self.calibration = Calibration(model, self.probes)

    @property
    def flow(self) -> Flow:
        return self.model.flow

    def recipe(self, source: Source, case: str | None = None) -> Recipe:
        """For one of the source's cases, or else for the source."""
        case = case or (None if source.is_group else source.name)
        recipe = recipe_for(self.model.config, self.model.found.id, source, case)
        if not self._own_rules:
            return recipe
        return replace(recipe, tolerance_rules=self._own_rules + recipe.tolerance_rules)

    def make_up(self, source: Source, case: str, index: int, given: Tensors) -> Draft:
        """A draft of the user's data in `given`, and the other inputs from rules or made up."""
        from fixturegen.generate.synthesis.api import warnings_for

        model = self.model.for_case(case)
        rule, files, warnings = self.read_rule(self.recipe(source, case), given)
        inputs = files | dict(given)
        if rule.inputs or not given or any(p.name not in given for p in model.signature.inputs):
            if isinstance(model.engine, EngineError):
                raise Fault(
                    "no-engine",
                    "it has no test data, and ONNX Runtime cannot load it to make some: "
                    f"{model.runtime}",
                    "Mend the model, record a data set, or set `library` in a [[model]] rule",
                )
            found = self.search(rule, index, inputs, model.run)
            inputs, warnings = dict(found.inputs), warnings + warnings_for(found)
            if not given and not model.is_random:
                from fixturegen.generate.suite.start import off_any_tie

                inputs = dict(off_any_tie(self, rule, found, case))
        origins: dict[str, InputOrigin] = {
            name: "data" if name in given else "configured" if name in rule.inputs else "synthetic"
            for name in inputs
        }
        return Draft(case, inputs, origins, warnings=warnings)

    def traits_of(self, draft: Draft) -> dict[str, str]:
        """In a suite, a case of the user's own counts as padded too."""
        if draft.is_probe or not self.model.config.is_thorough(self.model.found.id):
            return draft.traits
        from fixturegen.generate.suite.roles import padded_inputs, padding_trait

        padded = padded_inputs(self.model.graph.signature, self.flow, draft.inputs)
        return draft.traits | padding_trait(padded)

    def search(
        self, rule: ModelRule, index: int, given: Tensors, run: Callable[[Tensors], Tensors]
    ) -> "Found":
        from fixturegen.generate.suite.roles import mended
        from fixturegen.generate.synthesis.api import find_inputs

        signature = self.model.graph.signature

        def tried(inputs: Tensors) -> Tensors:
            require_small_outputs(signature, inputs)
            return run(inputs)

        find = partial(
            find_inputs, signature, self.flow, self.model.found.id, index, rule, given, tried
        )
        with suppress(Fault):  # a role may be misread
            return find(partial(mended, signature, self.flow, {*given, *rule.inputs}))
        return find()

    def read_rule(
        self, recipe: Recipe, given: Collection[str] = ()
    ) -> tuple[ModelRule, dict[str, Tensor], list[str]]:
        """What the rule says of this model's other inputs, those from files, and warnings."""
        from fixturegen.data.array import load_array_file
        from fixturegen.data.picture import load_image

        rule, signature = recipe.rule, self.model.graph.signature
        ports = {port.name: port for port in signature.inputs + signature.overridable}
        dims = sorted({d for p in ports.values() for d in p.shape or () if isinstance(d, str)})
        warnings = recipe.unknown("input", rule.inputs, list(ports))
        warnings += recipe.unknown("dimension", rule.dims, [*dims, *self.model.fixed_dims])
        for name, size in self.model.fixed_dims.items():
            if name in recipe.meant and rule.dims.get(name, size) not in (size, [size]):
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
                path, port = recipe.files[file], ports[name]
                tensor = load_image(path, spec, port) if spec.image else load_array_file(path)
                require_fit(path, tensor, port, "input")
                files[name] = replace(tensor, name=None)
        return rule, files, warnings
