"""The free axes of a request: which of them go together, and what each stands for."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from fixturegen.core.port_names import is_mask
from fixturegen.core.signature import Dim, Port
from fixturegen.generate.stepping import cache_axis
from fixturegen.generate.synthesis import sizes
from fixturegen.generate.synthesis.fills import Shape
from fixturegen.model.uses import Use

# An exporter's own names differ even for axes that must agree.
_GENERATED = re.compile(r"unk_+\d+|[sud]\d+|.*(dim|axes|dynamic)\w*[_.]\d+|\?|None|-1", re.I)
_BATCH = re.compile(r"[nb]|bs|.*batch.*", re.I)


class Axis(Struct, frozen=True):
    kind: str
    """batch, sequence, samples, side, past, total or channels."""
    size: int
    """In the request that the suite starts from."""
    key: str | int = 0
    """Tells it from others of its kind and size."""


Resizing = Mapping[Axis, int]


class Axes:
    def __init__(
        self,
        ports: Sequence[Port],
        shapes: Mapping[str, Shape],
        uses: Mapping[str, list[Use]],
        carried: Collection[str],
        pinned_ports: Collection[str],
        pinned_dims: Collection[str],
    ) -> None:
        """`shapes` are known to run. What is pinned keeps them."""
        self._ports, self._shapes, self._uses = ports, shapes, uses
        self._by_symbol: dict[Dim, Axis] = {}
        self.at: dict[tuple[str, int], Axis] = {}
        cached = any(map(sizes.is_cache, ports))
        free = [
            (port, place, self._kind(port, place, cached, carried))
            for port in sorted(ports, key=lambda port: is_mask(port.name))
            for place, dim in enumerate(port.shape or ())
            if not isinstance(dim, int) and len(port.shape or ()) == len(shapes[port.name])
        ]
        for port, place, kind in sorted(free, key=lambda entry: entry[2] != "batch"):
            self.at[port.name, place] = self._axis(port, place, kind, carried)
        self._pinned = {axis for (name, _), axis in self.at.items() if name in pinned_ports}
        self._pinned |= {self._by_symbol[dim] for dim in pinned_dims if dim in self._by_symbol}

    def _kind(self, port: Port, place: int, cached: bool, carried: Collection[str]) -> str:
        if port.name in carried and cache_axis(port) == place and "encoder" not in port.name:
            return "past"
        if place < 2 and self._is_time_major(port):
            return "batch" if place else "sequence"
        kind = sizes.kind_of(port, place, len(port.shape or ()), cached)
        return "side" if kind == "depth" else kind

    def _is_time_major(self, port: Port) -> bool:
        first, second, *_ = (*(port.shape or ()), 0, 0)
        if isinstance(first, int) or isinstance(second, int) or _BATCH.fullmatch(str(first)):
            return False
        recurrent = any(
            use.direct and not use.position and not use.step.integer("layout", 0)
            for use in self._uses[port.name]
            if use.step.op in ("LSTM", "GRU", "RNN")
        )
        return recurrent or bool(_BATCH.fullmatch(str(second)))

    def _axis(self, port: Port, place: int, kind: str, carried: Collection[str]) -> Axis:
        dims, size = port.shape or (), self._shapes[port.name][place]
        dim = dims[place]
        if (known := self._by_symbol.get(dim)) and known.size == size:
            return known
        own = isinstance(dim, str) and not _GENERATED.fullmatch(dim)
        earlier = Counter(axis.kind for (name, _), axis in self.at.items() if name == port.name)
        batch = next((axis for axis in self.at.values() if axis.kind == "batch"), None)
        if batch and batch.size == size and not earlier["batch"]:
            state = not own and (port.name in carried or isinstance(dims[0], int))
            kind = "batch" if state and kind in ("sequence", "samples") else kind
        elif batch and kind == "batch":
            kind = "sequence"
        key = str(dim) if own else earlier[kind]
        axis = Axis(kind, size, key)
        if isinstance(dim, str) and dim not in sizes.PLACEHOLDERS:
            self._by_symbol.setdefault(dim, axis)
        return axis

    def free(self, *kinds: str) -> list[Axis]:
        """Those of these kinds that may change, in the order of the inputs."""
        found = (axis for axis in self.at.values() if axis.kind in kinds)
        return [axis for axis in dict.fromkeys(found) if axis not in self._pinned]

    def inputs_with(self, axis: Axis) -> list[str]:
        return [name for (name, _), other in self.at.items() if other == axis]

    def batch_place(self, name: str) -> int | None:
        places = (p for (n, p), axis in self.at.items() if n == name and axis.kind == "batch")
        return next(places, None)

    def resolve(self, resizing: Resizing) -> sizes.Sizes:
        """Every input's shape. An axis that spans a cache and the new tokens follows both."""
        now = {axis: resizing.get(axis, axis.size) for axis in self.at.values()}
        past, new = (next((a for a in now if a.kind == k), None) for k in ("past", "sequence"))
        growth = sum(now[axis] - axis.size for axis in (past, new) if axis)
        symbols = {str(dim): now[axis] for dim, axis in self._by_symbol.items()}
        for dim, axis in self._by_symbol.items():
            if axis.kind != "total" and (size := sizes.evaluated(dim, symbols)) is not None:
                now[axis] = size
        now |= {axis: max(axis.size + growth, 0) for axis in now if axis.kind == "total"}
        shapes = {
            port.name: tuple(
                now[self.at[port.name, place]] if (port.name, place) in self.at else size
                for place, size in enumerate(self._shapes[port.name])
            )
            for port in self._ports
        }
        symbols = {str(dim): now[axis] for dim, axis in self._by_symbol.items()}
        return sizes.Sizes(shapes, symbols, now[past] if past else 0)
