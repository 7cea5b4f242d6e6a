"""What a source has at hand while it makes its drafts."""

import math
import os
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from fixturegen.config.rules import ToleranceRule
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.generate.bind import bind
from fixturegen.generate.drafts import CaseRules, Draft, SourceSpec, rules_for
from fixturegen.generate.tolerances import rules_in_data_json
from fixturegen.model.onnx_model import Model
from fixturegen.model.probes import Probes
from fixturegen.zoo.data_sets import DataSet

if TYPE_CHECKING:
    from fixturegen.generate.calibrate import Calibration
    from fixturegen.generate.inputs import InputMaker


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
        self.model, self.verify = model, verify
        self.taken = set(taken)
        """Names that a group may not give to a case."""
        self.warnings: list[str] = []
        """About a group as a whole."""
        self._own_rules: tuple[ToleranceRule, ...] = ()
        for name in model.found.tolerance_files:
            self._own_rules += rules_in_data_json(os.path.join(model.found.folder, name))
        self._probes = Probes(model, seconds)

    # A build that only encodes recorded cases never loads the modules behind these two.
    @cached_property
    def calibration(self) -> "Calibration":
        from fixturegen.generate.calibrate import Calibration

        return Calibration(self.model, self._probes)

    @cached_property
    def input_maker(self) -> "InputMaker":
        from fixturegen.generate.inputs import InputMaker

        return InputMaker(self.model, self.calibration)

    def rules_for(self, source: SourceSpec, case: str | None = None) -> CaseRules:
        """For one of the source's cases, or else for the source."""
        case = case or (None if source.is_group else source.name)
        rules = rules_for(self.model.config, self.model.found.id, source, case)
        if not self._own_rules:
            return rules
        return replace(rules, tolerance_rules=self._own_rules + rules.tolerance_rules)

    def bind(self, data: DataSet, with_outputs: bool) -> Draft:
        """A draft of a data set beside the model."""
        model = self.model.for_case(data.name)
        if model.found.triton:
            from fixturegen.generate.served import bind_served

            return bind_served(model, data, with_outputs)
        signature = model.signature if self.verify else model.unverified_signature[0]
        return bind(model.found.folder, data, signature, with_outputs)

    def make_up(self, source: SourceSpec, case: str, index: int, given: Tensors) -> Draft:
        """A draft of the user's data in `given`, and the other inputs from rules or made up."""
        return self.input_maker.make_up(self.rules_for(source, case), case, index, given)

    def traits_of(self, draft: Draft) -> dict[str, str]:
        """In a suite, a case of the user's own counts as padded too."""
        if draft.is_probe or not self.model.config.is_thorough(self.model.found.id):
            return draft.traits
        return draft.traits | self.input_maker.padding_of(draft.inputs)
