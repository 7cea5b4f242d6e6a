"""What every kind of case offers."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fixturegen.generate.drafts import Draft, SourceSpec

if TYPE_CHECKING:
    from fixturegen.generate.context import BuildContext

__all__ = ["Draft", "Source"]


class Source(SourceSpec, frozen=True):
    """Where some of a model's cases come from. Only `drafts` needs a worker."""

    def drafts(self, context: "BuildContext", /) -> Iterable[Draft]:
        """A Fault fails the whole source. A group then keeps the fixtures that it has."""
        raise NotImplementedError
