"""What is selected, sent and repeated as one: a case, or a sequence whose state a server keeps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fixturegen.core.patterns import selected
from fixturegen.store.fixtures import Fixture, record_of


@dataclass(frozen=True)
class Unit:
    name: str
    """Of the case, or of the sequence."""
    fixtures: tuple[Fixture, ...]
    """In the order in which they are sent."""

    @property
    def model(self) -> str:
        return self.fixtures[0].model

    @property
    def id(self) -> str:
        return f"{self.model}/{self.name}"

    @property
    def folder(self) -> str:
        """The model's. Two trees below OUT may have models of one id."""
        return str(self.fixtures[0].path.parent)

    def is_selected(self, only: Sequence[str]) -> bool:
        names = self.name, *(fixture.case for fixture in self.fixtures)
        return any(selected(only, self.model, name) for name in names)


def units_of(fixtures: Iterable[Fixture]) -> list[Unit]:
    turns: dict[tuple[object, str, bool], dict[int, Fixture]] = {}
    for fixture in fixtures:
        turn = record_of(fixture).turn
        key = fixture.path.parent, turn.sequence if turn else fixture.case, bool(turn)
        turns.setdefault(key, {})[turn.index if turn else 0] = fixture
    return [
        Unit(name, tuple(found[index] for index in sorted(found)))
        for (_, name, _), found in turns.items()
    ]
