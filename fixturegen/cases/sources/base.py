"""What every kind of case offers."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

from fixturegen.core.case import BatchAxes, Turn
from fixturegen.core.errors import Fault
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Tolerance
from fixturegen.store.manifest import InputOrigin

if TYPE_CHECKING:
    from fixturegen.cases.workshop import Workshop


class Draft(Struct, frozen=True):
    """A case before it is verified."""

    name: str
    inputs: Tensors
    origins: dict[str, InputOrigin]
    recorded: Tensors = {}
    """The outputs that the user gave."""
    computed: Tensors = {}
    """All outputs, if `Model.run` has given them already."""
    measured: dict[str, Tolerance] | None = None
    """Their tolerances, if those are known too."""
    warnings: list[str] = []
    doubt: Fault | None = None
    """Stands, unless the model reproduces the recorded outputs."""
    unsent: Tensors = {}
    """Inputs that the server supplies itself."""
    purpose: str = ""
    traits: dict[str, str] = {}
    provenance: list[str] = []
    texts: tuple[str, ...] = ()
    turn: Turn | None = None
    batch_axes: BatchAxes | None = None

    @property
    def is_probe(self) -> bool:
        """A suite's own case. It repeats none of the model's warnings, and has no `top_class`."""
        return self.measured is not None


class Source(Struct, frozen=True):
    """Where some of a model's cases come from. Only `drafts` needs a worker."""

    name: str

    @property
    def is_group(self) -> bool:
        """Whether only `drafts` can tell its cases. Otherwise it has one, of its own name."""
        return False

    @property
    def files(self) -> tuple[str, ...]:
        """What it reads, from the model's folder."""
        return ()

    @property
    def config_files(self) -> tuple[str, ...]:
        """What it reads, from the config's folder."""
        return ()

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of a [[model]] rule that shape its cases. Editing another rebuilds nothing."""
        return ()

    @property
    def settings(self) -> object:
        """Whatever else its cases depend on."""
        return None

    @property
    def fault(self) -> Fault | None:
        """What is wrong with it that no hash shows."""
        return None

    @property
    def purpose(self) -> str:
        """In a thorough suite, that of each case which has none of its own."""
        return "This case holds inputs of your own."

    def drafts(self, shop: "Workshop") -> Iterable[Draft]:
        """A Fault fails the whole source. A group then keeps the fixtures that it has."""
        raise NotImplementedError
