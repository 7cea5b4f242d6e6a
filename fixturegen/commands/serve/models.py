"""The served models: which of them a request is for, and what their fixtures answer."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fixturegen.commands.serve.api import Api, Refusal, invalid
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import EXACT
from fixturegen.protocols.base import Request
from fixturegen.protocols.ort import MODEL_HEADER
from fixturegen.protocols.stored import StoredModel, digest
from fixturegen.tensors.compare import compare

Backend = Callable[[StoredModel, Request, Any], tuple[Tensors, Any]]
"""It takes what it kept of the sequence so far, or None, and gives what to keep now."""
_OPEN_SEQUENCES = 1024


class ServedModels:
    """The models of one protocol. Without a `live` backend, the fixtures answer."""

    def __init__(self, models: Iterable[StoredModel], live: Backend | None) -> None:
        self.models, self.live = list(models), live
        self._versions: dict[str, dict[str, StoredModel]] = {}
        self._sequences: dict[tuple[StoredModel, int | str], Any] = {}
        self._lock = threading.Lock()
        for model in self.models:
            _ = model.by_inputs  # an altered fixture stops the start
            if not model.manifest.signature.outputs:  # recorded bodies go by route, not by name
                continue
            name = model.served_as.name
            other = self._versions.setdefault(name, {}).setdefault(model.version, model)
            if other is not model:
                raise UsageError(
                    "name-clash",
                    f'{other.id} and the model in {model.folder} are both served as "{name}"',
                    "Build one with another `served_as`, or leave one out with --only",
                )

    def versions(self, name: str) -> list[str]:
        """Oldest first."""
        if name not in self._versions:
            remedy = suggestion(name[:200], self._versions)
            raise Refusal(404, "unknown-model", f'no model is served as "{name}"', remedy)
        return sorted(self._versions[name], key=lambda version: (len(version), version))

    def named(self, name: str, version: str = "") -> StoredModel:
        versions = self.versions(name)
        if version and version not in versions:
            problem = f'"{name}" has no version "{version}"'
            raise Refusal(404, "unknown-model", problem, f"It has: {', '.join(versions)}")
        return self._versions[name][version or versions[-1]]

    def answer(self, model: StoredModel, request: Request) -> Tensors:
        if refusal := _refusal(model, request):
            raise refusal
        backend, place = self.live or stored_answer, request.sequence
        if not model.keeps_state:
            return backend(model, replace(request, sequence=None), None)[0]
        if not place:
            problem = f"{model.id} keeps state, so a request needs a sequence_id"
            raise invalid(problem, "Send it as a parameter of a v2 request")
        key = model, place.id
        earlier = None if place.start else self._sequences.get(key)
        if earlier is None and not place.start:
            raise invalid(f"sequence {place.id!r} is not open", "Begin it with sequence_start")
        outputs, kept = backend(model, request, earlier)
        with self._lock:
            self._sequences.pop(key, None)
            if not place.end:
                self._sequences[key] = kept
            if len(self._sequences) > _OPEN_SEQUENCES:  # clients may never end theirs
                del self._sequences[next(iter(self._sequences))]
        return outputs

    def meant_by(self, request: Request) -> StoredModel:
        """The model of a request that names none, if its tensors leave no doubt."""
        if len(self.models) == 1:
            return self.models[0]
        names = request.inputs.keys()
        # The cheap test comes first, as a zoo may hold thousands of models.
        alike = [m for m in self.models if all(p.name in names for p in m.signature.inputs)]
        fitting = [model for model in alike if not _refusal(model, request)]
        if not fitting:
            nearest = max(self.models, key=lambda model: _overlap(model, request))
            raise _refusal(nearest, request) or invalid("no model takes these inputs")
        key = digest(request.inputs)
        knowing = [model for model in fitting if key in model.by_inputs]
        if not knowing and not self.live:
            raise _no_fixture(fitting, request)
        candidates = knowing or fitting
        if len(candidates) == 1 or (knowing and _agree(knowing, request)):
            return candidates[0]
        raise Refusal(
            400,
            "ambiguous-model",
            f"the request names no model, and fits {len(candidates)}, such as "
            f"{candidates[0].id} and {candidates[1].id}",
            f'Send the header "{MODEL_HEADER}: NAME", or serve one model with --only',
        )


class ModelApi(Api):
    """One that answers with the tensors of the served models."""

    def __init__(self, served: ServedModels) -> None:
        self.served = served

    @staticmethod
    def serves(model: StoredModel) -> bool:
        return bool(model.manifest.signature.outputs)


def _refusal(model: StoredModel, request: Request) -> Refusal | None:
    """What a real server would find wrong with the request."""
    signature = model.signature
    ports = {port.name: port for port in (*signature.inputs, *signature.overridable)}
    for name, tensor in request.inputs.items():
        if name not in ports:
            return invalid(f'{model.id} has no input "{name}"', suggestion(name[:200], ports))
        if not ports[name].takes(tensor):
            return invalid(f'input "{name}" is {tensor}, but {model.id} takes {ports[name]}')
        if (most := signature.max_batch_size) and not 1 <= (tensor.shape or (1,))[0] <= most:
            return invalid(f'input "{name}" is {tensor}, but {model.id} takes 1 to {most} rows')
    for port in signature.inputs:
        if port.name not in request.inputs:
            return invalid(f'input "{port.name}" of {model.id}, {port}, is missing')
    outputs = [port.name for port in signature.outputs]
    for name in request.outputs:
        if name not in outputs:
            return invalid(f'{model.id} has no output "{name}"', suggestion(name[:200], outputs))
    return None


def _agree(models: Iterable[StoredModel], request: Request) -> bool:
    answers = (digest(stored_answer(model, request)[0]) for model in models)
    first = next(answers)
    return all(answer == first for answer in answers)


def _overlap(model: StoredModel, request: Request) -> int:
    ports = (*model.signature.inputs, *model.signature.outputs)
    return sum(1 if p.name in request.inputs or p.name in request.outputs else -1 for p in ports)


def stored_answer(
    model: StoredModel, request: Request, earlier: bytes | None = None
) -> tuple[Tensors, bytes]:
    """What it keeps of a sequence is one digest."""
    key = digest(request.inputs, earlier or b"", bool(request.sequence and request.sequence.end))
    fixture = model.by_inputs.get(key)
    if fixture is None and request.sequence:
        problem = (
            f"no sequence of {model.id} has these inputs, and this sequence_end, at this place"
        )
        raise Refusal(400, "no-fixture", problem, "Send a stored one in order, or serve with --zoo")
    if fixture is None:
        raise _no_fixture([model], request)
    outputs = model.case(fixture).answer
    if absent := [name for name in request.outputs if name not in outputs]:
        problem = f'{fixture.id} holds no output "{absent[0]}"'
        raise Refusal(400, "no-fixture", problem, "Serve with --zoo to compute it")
    return {name: outputs[name] for name in model.wanted(request.outputs) if name in outputs}, key


def _no_fixture(models: Sequence[StoredModel], request: Request) -> Refusal:
    """Names the fixture in which the fewest tensors, and then the fewest values, differ."""
    (_, _, difference), nearest = min(
        (_distance(model.case(fixture).sample, request.inputs), fixture.id)
        for model in models
        for fixture in model.fixtures
    )
    problem = f"no fixture has these inputs. The nearest is {nearest}: {difference}"
    return Refusal(400, "no-fixture", problem, "Send its inputs, or serve with --zoo")


def _distance(stored: Tensors, sent: Tensors) -> tuple[int, float, str]:
    """How many tensors differ in more than values, the share of values that do, and in words."""
    unlike = [f'only one of them has "{name}"' for name in sorted(stored.keys() ^ sent.keys())]
    values, shares = [], []
    for name in sorted(stored.keys() & sent.keys()):
        found = compare(name, stored[name], sent[name], EXACT)
        if found and found.samples:
            worst = found.samples[0]
            # Where as many values differ, as with noise on all of them, the smaller error decides.
            shares.append((found.count + math.atan(found.largest) / 2) / found.size)
            values.append(
                f'{found.count:,} of {found.size:,} values of "{name}" differ, most at '
                f"{list(worst.index)}, where it has {worst.expected} and the request {worst.actual}"
            )
        elif found:
            unlike.append(f'it has "{name}" as {stored[name]}, and the request as {sent[name]}')
    words = [*unlike, *values, "they differ only in the bits of a NaN or the sign of a zero"]
    return len(unlike), sum(shares), words[0]
