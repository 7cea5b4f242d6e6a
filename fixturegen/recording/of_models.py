"""Records the models of an Open Inference Protocol server, from their metadata."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from fixturegen.clients.address import Address
from fixturegen.config.lookup import Config
from fixturegen.core.case import ServedName
from fixturegen.core.copying import replace
from fixturegen.core.errors import EnvironmentFault, Fault, suggestion
from fixturegen.core.outcome import Outcome, Report, expecting_failure, failure
from fixturegen.core.patterns import is_literal, matches, selected
from fixturegen.recording.link import Link
from fixturegen.recording.of_tensors import TensorRecorder
from fixturegen.recording.offered import NotRecordable, listed_models, signature_of
from fixturegen.recording.remote import RemoteEngine
from fixturegen.recording.shelf import Shelf, is_usable_id
from fixturegen.report.console import Console
from fixturegen.store.tree import Tree

_MODEL_PATH = re.compile(r"(.*?)/v2(?:/models(?:/([^/]+)(?:/versions/([^/]+))?(?:/infer)?)?)?")


def root_and_model(address: Address) -> tuple[Address, ServedName | None]:
    """People paste a model's own URL too."""
    if not (found := _MODEL_PATH.fullmatch(address.prefix)):
        return address, None
    model = ServedName(unquote(found[2]), found[3] or "") if found[2] else None
    return replace(address, prefix=found[1]), model


class ServerRecorder:
    def __init__(self, link: Link, tree: Tree, config: Config, console: Console) -> None:
        self._link, self._tree, self._config, self._console = link, tree, config, console
        self._warnings: list[str] = []

    def record(self, only: Sequence[str], named: ServedName | None) -> Report:
        """Each model is stored as soon as it is whole, so a run that is cut off keeps those."""
        models = {named: None} if named else self._chosen(only)
        outcomes: list[Outcome] = []
        self._console.start(len(models))
        with self._tree.locked():
            for model, unready in models.items():
                reason = self._config.build_xfail_reason(model.name)
                try:
                    found = self._outcomes(model, unready)
                except EnvironmentFault as fault:
                    return Report(tuple(outcomes), tuple(self._warnings), fault)
                outcomes += [expecting_failure(outcome, reason) for outcome in found]
                self._console.step(model.name)
        error = None
        if not any(outcome.status in ("built", "failed") for outcome in outcomes):
            error = Fault("no-fixtures", "nothing was recorded", "See why each model was left out")
        return Report(tuple(outcomes), tuple(self._warnings), error)

    def _chosen(self, only: Sequence[str]) -> dict[ServedName, str | None]:
        """With the reason for those that are not ready."""
        if only and all(map(is_literal, only)):  # not every server keeps a list, or shows it
            return dict.fromkeys(map(ServedName, only))
        listed = listed_models(self._link)
        if listed is None:
            raise Fault(
                "no-metadata",
                f"{self._link.address} does not list any Open Inference Protocol models",
                "Name each with --only. For a server with its own JSON, give --requests FILE",
            )
        for pattern in only:
            if not any(matches(pattern, name) for name in listed):
                self._warnings += [
                    f'--only "{pattern}" matches nothing. {suggestion(pattern, listed)}'
                ]
        return {ServedName(name): why for name, why in listed.items() if selected(only, name)}

    def _outcomes(self, model: ServedName, unready: str | None) -> list[Outcome]:
        if reason := self._config.skip_reason(model.name):
            return [Outcome(model.name, "skipped", "skip-rule", reason)]
        if unready:
            return [Outcome(model.name, "skipped", "not-ready", self._link.address.quoted(unready))]
        try:
            return self._record(model)
        except NotRecordable as reason:
            return [Outcome(model.name, "skipped", "not-recordable", str(reason))]
        except Fault as fault:
            return [failure(model.name, fault)]

    def _record(self, model: ServedName) -> list[Outcome]:
        if not is_usable_id(model.name):
            problem = "its name cannot be that of a folder"
            raise Fault("invalid-name", problem, "Record its URL with --requests and --name")
        shelf, signature = Shelf(self._tree, model.name), signature_of(self._link, model)
        if shelf.earlier and not shelf.earlier.signature.outputs:
            problem = f'OUT has a recording of your own requests under the name "{model.name}"'
            raise Fault("name-clash", problem, "Record into another OUT, or delete that one")
        if shelf.earlier and (held := shelf.earlier.served_as.version) != model.version:
            version = f"version {held}" if held else "the default version"
            problem = f'OUT has a recording of {version} of "{model.name}"'
            raise Fault("name-clash", problem, "Record into another OUT, or delete that one")
        engine = RemoteEngine(self._link, model, signature)
        recorder = TensorRecorder(engine, self._config, self._link.echoes)
        outcomes = shelf.store(model, signature, recorder.record())
        self._warnings += recorder.warnings + shelf.warnings
        return outcomes
