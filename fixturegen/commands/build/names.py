"""The names that each model takes: on a server, and as a folder of OUT."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain

from fixturegen.commands.build.origin import KnownZoo
from fixturegen.config.lookup import Config
from fixturegen.core.case import ServedName, collisions
from fixturegen.core.errors import Fault
from fixturegen.generate.sources.base import Source
from fixturegen.store.manifest import Manifest
from fixturegen.store.origins import FILE_NAME as ORIGINS_FILE
from fixturegen.zoo.found import ZooModel


def served_names(models: Sequence[ZooModel], config: Config) -> dict[str, ServedName]:
    names = {model.id: _served_name(model, config) for model in models}
    uses = Counter(served.name for served in names.values())
    # Some servers refuse any version in a route, so one is sent only where it is needed.
    return {key: s if uses[s.name] > 1 else ServedName(s.name) for key, s in names.items()}


def _served_name(model: ZooModel, config: Config) -> ServedName:
    parent, _, last = model.id.rpartition("/")
    name, version = model.id, ""
    if re.fullmatch("[0-9]+", last) and os.path.basename(model.folder) == last:  # Triton's layout
        above = parent or os.path.dirname(os.path.abspath(model.folder))
        name, version = os.path.basename(above), last
    name = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    if model.triton:
        name, version = model.triton.name, str(model.triton.version)
    chosen = [rule.served_as for rule in config.model_rules(model.id) if rule.served_as]
    return ServedName(chosen[-1] if chosen else name, version)


def shared_names(names: dict[str, ServedName]) -> list[str]:
    """Warnings for a format whose server holds one model, so that a name may well be used twice.

    That is not what the user meant where the letters that told two ids apart were lost.
    """
    lost = {key: served for key, served in names.items() if not key.isascii()}
    clashes = collisions({key: served for key, served in lost.items() if "_" in served.name})
    return sorted({f"{fault.problem}. {fault.remedy}" for fault in clashes.values()})


class Folders:
    """`foreign` are OUT's recordings, and the models of its other zoos."""

    def __init__(
        self, models: Sequence[ZooModel], foreign: Mapping[str, Manifest], zoo: KnownZoo
    ) -> None:
        self._models, self._foreign, self._zoo = models, foreign, zoo

    def clash(self, model_id: str, sources: list[Source]) -> Fault | None:
        foreign, out = self._foreign, self._zoo.out
        if not foreign:
            return None
        above, _, last = model_id.rpartition("/")
        places = [model_id, *(f"{model_id}/{source.name}" for source in sources)]
        if above in foreign and last in foreign[above].cases:
            places.append(above)
        for place in filter(foreign.__contains__, places):
            held = "what `fixturegen record` wrote"
            remedy = "Record it under another --name, rename the model, or choose another OUT"
            if (other := foreign[place]).maker == "build":
                held = f"the fixtures of a model of {self._zoo.name_of(other.zoo)}"
                remedy = (
                    "For a part of that zoo, use --only. If this one takes its place, put its path "
                    f"in {out}/{ORIGINS_FILE}. Else choose another OUT"
                )
            problem = f"{out}/{place} holds {held}, and this model would go there too"
            return Fault("name-clash", problem, remedy)
        return None

    def taken_in(self, model_id: str) -> set[str]:
        """The names that other models take in its folder."""
        return set(self._taken.get(model_id, ()))

    @cached_property
    def _taken(self) -> dict[str, set[str]]:
        names: dict[str, set[str]] = {}
        for model_id in chain(self._foreign, (model.id for model in self._models)):
            parts = model_id.split("/")
            for end in range(1, len(parts)):
                names.setdefault("/".join(parts[:end]), set()).add(parts[end].casefold())
        return names
