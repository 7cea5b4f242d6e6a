"""One served model, as one protocol sees it."""

from collections.abc import Iterable, Sequence

import xxhash

from fixturegen.core.case import Case
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.signature import Port, Signature
from fixturegen.core.tensor import Tensors
from fixturegen.formats.base import Request
from fixturegen.formats.stored import stored_case
from fixturegen.formats.v2_tensors import raw_pieces
from fixturegen.serve.refusal import Refusal, invalid
from fixturegen.store.fixtures import Fixture, manifest_of
from fixturegen.tensors.spans import whole


def digest(tensors: Tensors) -> bytes:
    """Equal for equal names, types, shapes and bits, whatever their order and encoding."""
    state = xxhash.xxh3_128()
    for name, tensor in sorted(tensors.items()):
        state.update(ascii((name, str(tensor))).encode())
        for piece in raw_pieces(tensor):
            state.update(whole(piece))
    return state.digest()


class Model:
    """Holds hashes, not tensors, so that a tree may be larger than memory."""

    def __init__(self, fixtures: Sequence[Fixture], protocol: str) -> None:
        manifest = manifest_of(fixtures[0])
        self.id, self.served_as, self._protocol = manifest.model, manifest.served_as, protocol
        self.fixtures: dict[bytes, Fixture] = {}
        """By the digest of their inputs."""
        one_long: set[str] = set()
        for fixture in fixtures:
            case = self.case(fixture)
            self.fixtures.setdefault(digest(case.inputs), fixture)
            tensors = (*case.inputs.items(), *case.outputs.items())
            one_long.update(name for name, tensor in tensors if tensor.shape == (1,))
        declared = manifest.signature
        ports = (*declared.inputs, *declared.overridable, *declared.outputs)
        self.lifted = {port.name for port in ports if port.shape == ()} & one_long
        """The scalars that travel as [1], since the tree was built with --scalars-as-1d."""
        self.signature = Signature(
            *map(self._as_sent, (declared.inputs, declared.tensor_outputs, declared.overridable))
        )

    def _as_sent(self, ports: Iterable[Port]) -> tuple[Port, ...]:
        return tuple(replace(p, shape=(1,)) if p.name in self.lifted else p for p in ports)

    def case(self, fixture: Fixture) -> Case:
        """From this protocol's files if they were built, and else from the other's."""
        try:
            return stored_case(fixture, self._protocol)
        except (ValueError, StopIteration) as error:
            problem = f"{fixture.path} holds no request and response that can be read: {error}"
            raise Fault("invalid-fixture", problem, "Run `fixturegen build` again") from error

    def wanted(self, request: Request) -> Sequence[str]:
        return request.outputs or [port.name for port in self.signature.outputs]

    def objection(self, request: Request) -> Refusal | None:
        """What a real server would find wrong with the request."""
        signature = self.signature
        ports = {port.name: port for port in (*signature.inputs, *signature.overridable)}
        for name, tensor in request.inputs.items():
            if name not in ports:
                return invalid(f'{self.id} has no input "{name}"', suggestion(name[:200], ports))
            if not ports[name].takes(tensor):
                return invalid(f'input "{name}" is {tensor}, but {self.id} takes {ports[name]}')
        for port in signature.inputs:
            if port.name not in request.inputs:
                return invalid(f'input "{port.name}" of {self.id}, {port}, is missing')
        outputs = [port.name for port in signature.outputs]
        for name in request.outputs:
            if name not in outputs:
                return invalid(f'{self.id} has no output "{name}"', suggestion(name[:200], outputs))
        return None
