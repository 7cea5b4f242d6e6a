"""The name under which a server holds each model."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from fixturegen.config.lookup import Config
from fixturegen.core.case import ServedName, collisions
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
