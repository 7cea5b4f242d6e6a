"""How good a run's outputs are as a fixture."""

from dataclasses import dataclass

import numpy as np

from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.tensors.arrays import flat_pieces


@dataclass(frozen=True)
class Flaws:
    only_nan: bool
    misshapen: list[str]
    with_nan: list[str]
    empty: list[str]
    infinite: int

    @property
    def penalty(self) -> tuple[int, ...]:
        """Lower is better, and all zeros is flawless."""
        counts = map(len, (self.misshapen, self.with_nan, self.empty))
        return (self.only_nan, *counts, self.infinite)

    @property
    def warnings(self) -> list[str]:
        remedy = "a [[model]] rule can set inputs that suit the model better"
        flaws = [*self.misshapen, *self.with_nan, *self.empty]
        more = f" ({len(flaws) - 3} more outputs are flawed too)" if len(flaws) > 3 else ""
        return [f"{'; '.join(flaws[:3])}{more}: {remedy}"] if flaws else []


def judge(signature: Signature, inputs: Tensors, outputs: Tensors) -> Flaws:
    ports = {port.name: port for port in signature.outputs}
    nans, infinite = {}, 0
    for name, tensor in outputs.items():
        nans[name], infinities = _non_finite(tensor)
        infinite += bool(infinities)
    fed = all(tensor.size for tensor in inputs.values())
    return Flaws(
        any(nans.values()) and all(nans[name] == tensor.size for name, tensor in outputs.items()),
        [
            f'output "{name}" is {tensor}, but the graph declares {ports[name]}'
            for name, tensor in outputs.items()
            if not ports[name].takes_shape(tensor.shape)
        ],
        [f'output "{name}" holds NaN' for name, count in nans.items() if count],
        [
            f'output "{name}" is empty'
            for name, tensor in outputs.items()
            if fed and not tensor.size and 0 not in (ports[name].shape or ())
        ],
        infinite,
    )


def _non_finite(tensor: Tensor) -> tuple[int, int]:
    nans = infinities = 0
    with np.errstate(invalid="ignore"):
        for piece in flat_pieces(tensor) if tensor.type.inexact else ():
            nans += int(np.isnan(piece).sum())
            infinities += int(np.isinf(piece).sum())
    return nans, infinities
