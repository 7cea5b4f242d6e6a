"""All that a suite knows of its model before it runs a probe."""

from collections.abc import Collection, Sequence

import numpy as np

from fixturegen.config.rules import ModelRule
from fixturegen.core.signature import Port, Signature
from fixturegen.core.tensor import Tensors
from fixturegen.generate.carry import Carry
from fixturegen.generate.suite import ranges
from fixturegen.generate.suite.axes import Axes
from fixturegen.generate.suite.roles import find_roles, oriented
from fixturegen.generate.synthesis.api import ports_to_feed
from fixturegen.generate.synthesis.configured import read_rule
from fixturegen.generate.synthesis.fills import Fill, Uniform
from fixturegen.generate.synthesis.guesses import categories, guess, index_range
from fixturegen.generate.synthesis.search import Found
from fixturegen.generate.synthesis.sizes import Sizes
from fixturegen.model.columns import Columns
from fixturegen.model.flow import Flow
from fixturegen.model.uses import trace
from fixturegen.tensors.arrays import Array, to_array

_WIDEST_TABLE = 10_000


class ModelAnalysis:
    def __init__(
        self,
        signature: Signature,
        flow: Flow,
        rule: ModelRule,
        carry: Carry,
        start: Found,
        real: Sequence[Tensors],
    ) -> None:
        """`start` is a request that runs. `real` are the user's own tensors, case by case."""
        self.signature, self.flow, self.rule, self.carry = signature, flow, rule, carry
        self.start, self._choice = start.inputs, start.choice
        self.ports = {p.name: p for p in ports_to_feed(signature, flow, set(start.inputs))}
        self.uses = {name: trace(flow, name) for name in self.ports}
        self.ranges: dict[str, ranges.Range] = {}
        """Those that proved better than the graph suggests."""
        self.examples: dict[str, list[Array]] = {}
        for name in self.ports:
            if found := [to_array(case[name]) for case in real if name in case and case[name].size]:
                self.examples[name] = _without_nan(found)
        specs = rule.inputs.items()
        shaped = {n for n, spec in specs if spec.file or spec.values is not None}
        self.ruled = shaped | {n for n, spec in specs if spec.range or spec.fill is not None}
        self.structural = {
            name
            for name, tensor in self.start.items()
            if ranges.is_structural(self.uses[name], tensor.size)
        }
        ports = list(self.ports.values())
        roles = find_roles(ports, self.uses, flow, self.start)
        self.roles = {name: role for name, role in roles.items() if name not in self.ruled}
        self.kept = shaped | (self.structural & self.examples.keys() - self.roles.keys())
        """The inputs that stay as they are in `start`."""
        pinned = self.kept | {name for name, spec in specs if spec.shape is not None}
        shapes = {name: tensor.shape for name, tensor in self.start.items()}
        self.axes = Axes(ports, shapes, self.uses, set(carry.values()), pinned, rule.dims)
        self.roles = oriented(self.roles, self.axes)
        widths = {name: shape[-1] if len(shape) > 1 else 1 for name, shape in shapes.items()}
        self.ranks = any(step.op in ("NonMaxSuppression", "TopK") for step in flow.steps)
        """Whether a tie may put whole rows in another order."""
        self.columns = Columns(flow, {n: w for n, w in widths.items() if w <= _WIDEST_TABLE})

    def free(self, *kinds: str) -> list[str]:
        """The inputs with elements of these kinds, whose values a probe may choose."""
        bound = self.ruled | self.structural | self.roles.keys()
        chosen = (name for name, port in self.ports.items() if port.element.kind in kinds)
        return [name for name in chosen if name not in bound and self.start[name].size]

    def with_role(self, *kinds: str) -> list[str]:
        return [name for name, role in self.roles.items() if role.kind in kinds]

    def fill(self, name: str, sizes: Sizes) -> Fill:
        """How the start was filled, for these sizes."""
        port = self.ports[name]
        if name in self.ruled and (ruled := read_rule(port, self.rule.inputs[name])[0]):
            return ruled
        fills = guess(port, self.uses[name], self.flow, sizes).fills
        return fills[min(self._choice.get(name, 0), len(fills) - 1)]

    def usual_range(self, name: str, sizes: Sizes) -> ranges.Range | None:
        """That of a float input which takes any number, when it is made up."""
        fill, element = self.fill(name, sizes), self.start[name].type
        if (
            element.kind != "float"
            or element.bits < 16
            or not isinstance(fill, Uniform)
            or fill.whole
        ):
            return None
        # A server that clips to [-1, 1] would pass on the first guess.
        own = (-2, 2) if fill == Uniform(-1, 1) else (fill.low, fill.high)
        return self.ranges.get(name) or ranges.suggested(self.flow, self.uses[name]) or own

    def float_ranges(self) -> dict[str, ranges.Range]:
        """The float inputs that take any number, with their usual ranges."""
        found, sizes = {}, self.axes.resolve({})
        for name in self.free("float"):
            if own := self.usual_range(name, sizes):
                if name in self.examples:
                    seen = np.nan_to_num(
                        to_array(self.start[name]).astype("f8"), posinf=0, neginf=0
                    )
                    own = (seen.min(), seen.max()) if seen.min() < seen.max() else own
                found[name] = own
        return found

    def shares_length(self, mask: str, output: Port) -> bool:
        """Whether an output's second axis is the mask's, and not of its size by chance."""
        ours, theirs = ((*(p.shape or ()), None, None)[1] for p in (self.ports[mask], output))
        alone = not isinstance(theirs, int) and len(self.axes.free("sequence")) == 1
        return ours == theirs or alone

    def goes_to(self, name: str, *ops: str) -> bool:
        return any(use.step.op in ops for use in self.uses[name])

    def table(self, name: str, sizes: Sizes) -> Uniform | None:
        """The indices that it may hold, if it holds indices that may repeat."""
        return index_range(self.ports[name], self.uses[name], self.flow, sizes)

    def known(self, name: str) -> list[tuple[object, ...]]:
        """The categories that encoders know: one list for each column, or one for all."""
        found = categories(self.ports[name].element, self.uses[name])
        if found and self.start[name].shape[-1:] != (len(found),):
            return [tuple(dict.fromkeys(value for values in found for value in values))]
        return found

    def pad_id(self, name: str) -> int | None:
        """The index that the graph itself takes for padding, in place of a mask."""
        if len(self.start[name].shape) != 2 or not self.table(name, self.axes.resolve({})):
            return None
        marks = ranges.compared_with(self.flow, self.uses[name], "Equal", "Greater")
        return next((int(mark) for mark in marks if mark >= 0), None)


def _without_nan(examples: list[Array]) -> list[Array]:
    """JSON has no NaN, so one empty cell would keep every probe from a server that takes only that.

    A gap gets the value of another row of its column, or else 0.
    """
    if examples[0].dtype.kind != "f" or not any(np.isnan(one).any() for one in examples):
        return examples
    filled = []
    for example in examples:
        alike = [np.atleast_1d(one) for one in examples if one.shape[1:] == example.shape[1:]]
        known = np.nan_to_num(np.fmax.reduce(np.concatenate(alike)))
        filled.append(np.where(np.isnan(example), known, example))
    return filled


def is_blank(examples: Collection[Array]) -> bool:
    """Such as a first step's state, which says nothing of later ones."""
    return not any(
        np.any(example != ("" if example.dtype == object else 0)) for example in examples
    )
