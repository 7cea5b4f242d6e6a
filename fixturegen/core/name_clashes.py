"""The rule, for a build and a replay alike, on models that share a served name."""

from collections import defaultdict

from fixturegen.core.case import ServedName
from fixturegen.core.errors import Fault


def collisions(names: dict[str, ServedName]) -> dict[str, Fault]:
    """The models that one server could not tell apart."""
    groups = defaultdict(list)
    for model_id, served in names.items():
        groups[served.name].append(model_id)
    faults = {}
    for name, ids in groups.items():
        versions = {names[model_id].version for model_id in ids} - {""}
        if len(ids) > max(len(versions), 1):
            problem = f'{" and ".join(ids[:5])} would be served under one name, "{name}"'
            fault = Fault("name-clash", problem, "Set `served_as` in a [[model]] rule")
            faults.update(dict.fromkeys(ids, fault))
    return faults
