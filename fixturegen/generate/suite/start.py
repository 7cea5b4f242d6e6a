"""Finds the request that a suite starts from."""

from collections.abc import Iterator, Sequence
from itertools import islice

from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.generate.carry import find_carry
from fixturegen.generate.context import BuildContext
from fixturegen.generate.sources.base import Draft, Source
from fixturegen.generate.suite.analysis import ModelAnalysis
from fixturegen.generate.suite.baseline import settle
from fixturegen.generate.suite.compose import RequestSpec, compose
from fixturegen.generate.suite.making import Suite
from fixturegen.generate.synthesis.search import Found
from fixturegen.model.engine import EngineError
from fixturegen.processes.child import Died
from fixturegen.tensors.ties import Fit

_NOT_FETCHED = ("lfs-pointer", "empty-file", "missing-external-data")
_DRAWS = 6
_GIVEN = 8  # cases that are looked at


def suite_drafts(shop: BuildContext, source: Source, others: Sequence[Source]) -> Iterator[Draft]:
    recipe = shop.recipe(source)
    rule, files, _ = shop.read_rule(recipe)
    given = list(islice(_usable(shop, others), _GIVEN))
    shop.warnings.clear()  # those were about other groups
    # A rule's photo is a sample to vary, unlike its other values.
    photos = {name: tensor for name, tensor in files.items() if rule.inputs[name].image}
    real = [_own(draft) | photos for draft in given]
    problem = ""
    for own in [*(own for own in real if any(tensor.size for tensor in own.values())), {}]:
        try:
            subject = _subject(shop, rule, own | files, real if own else ())
            if not own and any(t.size for case in real for t in case.values()):
                shop.warnings.append(
                    f"weak-fixture: the suite cannot start from your data: {problem}"
                )
            break
        except Fault as fault:
            problem = fault.problem.partition("\n")[0]
    else:
        if given:  # or else its one case has failed, and says why
            shop.warnings.append(f"weak-fixture: there is no suite, as {problem}")
        return
    suite = Suite(shop, subject, recipe.tolerance_rules)
    yield from suite.drafts([draft.inputs for draft in given if not draft.unsent])
    shop.warnings += suite.warnings


def _usable(shop: BuildContext, sources: Sequence[Source]) -> Iterator[Draft]:
    for source in sources:
        if shop.model.config.skip_reason(shop.model.found.id, source.name):
            continue
        try:
            if source.fault:
                raise source.fault
            yield from islice(source.drafts(shop), _GIVEN // 2)
        except Fault as fault:
            # Its old fixtures stay, and so must the suite that came from them.
            if source.is_group or fault.code in _NOT_FETCHED:
                problem = f'the suite starts from "{source.name}", which has failed'
                raise Fault(fault.code, problem, "Mend that first") from fault


def _own(draft: Draft) -> dict[str, Tensor]:
    return {
        name: replace(tensor, name=None, annotations=b"")
        for name, tensor in draft.inputs.items()
        if draft.origins[name] in ("recorded", "data")
        or not tensor.size  # an empty cache fits them
    }


def _subject(
    shop: BuildContext, rule: ModelRule, own: Tensors, real: Sequence[Tensors]
) -> ModelAnalysis:
    signature = shop.model.graph.signature

    def run(inputs: Tensors) -> Tensors:
        try:
            return shop.probes.run(inputs)
        except Died as death:
            raise EngineError(f"it {death.problem}", unimplemented=True) from death

    found = shop.search(rule, 0, own, run)
    return ModelAnalysis(signature, shop.flow, rule, find_carry(signature, rule.carry), found, real)


def off_any_tie(shop: BuildContext, rule: ModelRule, found: Found, case: str) -> Tensors:
    """A made-up request or, if it sits on a tie, one of the same sizes that does not."""
    calibration = shop.calibration

    def is_steady(inputs: Tensors) -> bool:
        noise = calibration.of_given(shop.model, inputs, {}, {})
        return noise.worst <= calibration.usable and noise.in_half not in (Fit.TIED, Fit.RESHAPED)

    if is_steady(found.inputs) or shop.probes.out_of_time:
        return found.inputs
    subject = ModelAnalysis(shop.model.graph.signature, shop.flow, rule, {}, found, ())
    settle(subject, calibration, bulky=False, random=False)
    seeds = (f"{shop.model.found.id}\0{case}\0{draw}" for draw in range(_DRAWS))
    drawn = (compose(subject, RequestSpec(), seed) for seed in seeds)
    return next(filter(is_steady, drawn), found.inputs)
