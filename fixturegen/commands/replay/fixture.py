"""Fixtures as a user's own tests get them: the stored files, and the arrays in them."""

import os
import warnings
from collections.abc import Iterable

from fixturegen.commands.replay.selection import left_out
from fixturegen.core.sample import Items, TaskName
from fixturegen.core.tensor import Tensors
from fixturegen.protocols.services.base import is_service, service_case, service_of
from fixturegen.protocols.stored import stored_case
from fixturegen.store import fixtures as stored
from fixturegen.store.fixtures import units_of
from fixturegen.tensors.arrays import Array, to_array


class Fixture(stored.Fixture):
    """One case of one model."""

    # Not in `store`, which may not know the formats that these are decoded from.
    @property
    def inputs(self) -> dict[str, Array]:
        """The request's tensors by name. Each use reads them again, so they may be changed."""
        return _arrays(stored_case(self).sample)

    @property
    def outputs(self) -> dict[str, Array]:
        """The response's, likewise."""
        return _arrays(stored_case(self).answer)

    @property
    def task(self) -> TaskName | None:
        """That of a service's case, such as "embed". None for a case of tensors."""
        return service_of(self).task if is_service(self) else None

    @property
    def items(self) -> Items:
        """What a service is sent, such as texts. Empty for a case of tensors."""
        return service_case(self).sample if is_service(self) else ()


def _arrays(tensors: Tensors) -> dict[str, Array]:
    return {name: to_array(tensor).copy() for name, tensor in tensors.items()}


def open_fixtures(out: str | os.PathLike[str], *, only: Iterable[str] = ()) -> list[Fixture]:
    """Every case in a built tree, or in a part of one. `only` holds globs, as for --only.

    A sequence comes whole and in order. Fixtures that cannot be opened are named in a warning.
    """
    patterns = (only,) if isinstance(only, str) else tuple(only)
    found = stored.survey(out)
    for outcome in left_out(found, patterns):
        warnings.warn(outcome.message, stacklevel=2)
    return [
        Fixture(fixture.model, fixture.case, fixture.path, stored.manifest_of(fixture))
        for unit in units_of(found.fixtures)
        if unit.is_selected(patterns)
        for fixture in unit.fixtures
    ]
