"""The flags that shape a case's files. A manifest holds only their hash."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

from fixturegen.formats import NAMES


class Flags(NamedTuple):
    formats: tuple[str, ...]
    negative: bool
    scalars_as_1d: bool

    @property
    def hash(self) -> str:
        from fixturegen.store.manifest import hash_of  # late, as --help needs none

        return hash_of(self)

    def _spelt(self) -> Iterator[str]:
        yield "with " + " ".join(f"--format {name}" for name in self.formats)
        for key, given in zip(self._fields[1:], self[1:], strict=True):
            yield f"{'with' if given else 'without'} --{key.replace('_', '-')}"


@cache
def how_flags_differ(stored_hash: str, now: Flags) -> str:
    """There are so few choices that the hash tells which it was."""
    choices = [names for count in range(len(NAMES)) for names in combinations(NAMES, count + 1)]
    for formats, negative, scalars in product(choices, (False, True), (False, True)):
        if (then := Flags(formats, negative, scalars)).hash == stored_hash:
            pairs = zip(then._spelt(), now._spelt(), Flags._fields, strict=True)
            was, run, keys = zip(*(pair for pair in pairs if pair[0] != pair[1]), strict=True)
            return (
                f"it was built {' and '.join(was)}, and this run is {' and '.join(run)} "
                f"([build] {', '.join(keys)})"
            )
    return "its flags changed"
