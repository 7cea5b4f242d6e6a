"""The served models, and which of them a request is for."""

from collections.abc import Callable, Iterable
from itertools import groupby

from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.tensor import Tensors
from fixturegen.formats.base import Request
from fixturegen.formats.ort import MODEL_HEADER
from fixturegen.serve import recorded
from fixturegen.serve.model import Model, digest
from fixturegen.serve.refusal import Refusal, invalid
from fixturegen.store.fixtures import Fixture

Backend = Callable[[Model, Request], Tensors]


class Catalog:
    """The models of one protocol. Without a `live` backend, the fixtures answer."""

    def __init__(self, fixtures: Iterable[Fixture], protocol: str, live: Backend | None) -> None:
        self._live = live
        self._models: list[Model] = []
        self._versions: dict[str, dict[str, Model]] = {}
        for folder, cases in groupby(fixtures, lambda fixture: fixture.path.parent):
            model = Model(list(cases), protocol)
            name = model.served_as.name
            # A model without versions is version 1, as in an exported Triton repository.
            other = self._versions.setdefault(name, {}).setdefault(
                model.served_as.version or "1", model
            )
            if other is not model:
                raise UsageError(
                    "name-clash",
                    f'{other.id} and the model in {folder} are both served as "{name}"',
                    "Build one with another `served_as`, or leave one out with --only",
                )
            self._models.append(model)

    def versions(self, name: str) -> list[str]:
        """Oldest first."""
        if name not in self._versions:
            remedy = suggestion(name[:200], self._versions)
            raise Refusal(404, "unknown-model", f'no model is served as "{name}"', remedy)
        return sorted(self._versions[name], key=lambda version: (len(version), version))

    def named(self, name: str, version: str = "") -> Model:
        versions = self.versions(name)
        if version and version not in versions:
            problem = f'"{name}" has no version "{version}"'
            raise Refusal(404, "unknown-model", problem, f"It has: {', '.join(versions)}")
        return self._versions[name][version or versions[-1]]

    def answer(self, model: Model, request: Request) -> Tensors:
        if objection := model.objection(request):
            raise objection
        return (self._live or recorded.answer)(model, request)

    def meant_by(self, request: Request) -> Model:
        """The model of a request that names none, if its tensors leave no doubt."""
        if len(self._models) == 1:
            return self._models[0]
        names = request.inputs.keys()
        # The cheap test comes first, as a zoo may hold thousands of models.
        alike = [m for m in self._models if all(p.name in names for p in m.signature.inputs)]
        fitting = [model for model in alike if not model.objection(request)]
        if not fitting:
            nearest = max(self._models, key=lambda model: _overlap(model, request))
            raise nearest.objection(request) or invalid("no model takes these inputs")
        key = digest(request.inputs)
        knowing = [model for model in fitting if key in model.fixtures]
        if not knowing and not self._live:
            raise recorded.unknown(fitting, request)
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


def _agree(models: Iterable[Model], request: Request) -> bool:
    answers = (digest(recorded.answer(model, request)) for model in models)
    first = next(answers)
    return all(answer == first for answer in answers)


def _overlap(model: Model, request: Request) -> int:
    ports = (*model.signature.inputs, *model.signature.outputs)
    return sum(1 if p.name in request.inputs or p.name in request.outputs else -1 for p in ports)
