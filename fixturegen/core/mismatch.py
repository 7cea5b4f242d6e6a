"""How a tensor differs from the expected one."""

from dataclasses import dataclass

SHOWN_CHARACTERS = 60  # of a string


@dataclass(frozen=True)
class Sample:
    """One element that differs, with both values as text."""

    index: tuple[int, ...]
    expected: str
    actual: str


@dataclass(frozen=True)
class Mismatch:
    tensor: str
    code: str
    message: str
    # The rest is filled in only when type and shape agree.
    count: int = 0
    size: int = 0
    largest: float = 0.0
    """The largest absolute error; infinite where only one side is finite, or for strings."""
    samples: tuple[Sample, ...] = ()
    """The worst elements, worst first."""
    profile: tuple[float, ...] = ()
    """The largest error in each of up to 100 equal slices of the flattened tensor."""
