"""Looks at the model and the server, builds what that server can be asked, and replays it."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from typing import Literal

from fixturegen.checks.client import Client
from fixturegen.checks.discovery import ABSENT, NoApi, find_api
from fixturegen.commands.build.api import run_build
from fixturegen.commands.build.names import served_names
from fixturegen.commands.build.options import Options
from fixturegen.commands.replay.run import run as run_replay
from fixturegen.commands.replay.settings import Settings
from fixturegen.commands.test.places import cached_tree, local_folder
from fixturegen.config.endpoint_rule import service_rule
from fixturegen.config.load import zoo_config
from fixturegen.config.lookup import Config
from fixturegen.config.rules import BuildTable
from fixturegen.core.case import ServedName
from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError, UsageError
from fixturegen.core.outcome import SUCCESSES, Report
from fixturegen.core.sample import Service
from fixturegen.core.structs import replace
from fixturegen.generate.sources import sources_of
from fixturegen.generate.sources.service import ServiceSource
from fixturegen.protocols import NAMES, protocol_named
from fixturegen.protocols.base import Query, Target, ready_by_status
from fixturegen.report.console import Console
from fixturegen.tasks import describe, rule_of
from fixturegen.tasks.pictures import pictures_rule
from fixturegen.tasks.row_layout import columns_rule
from fixturegen.transport.address import address_of
from fixturegen.transport.base import TIMEOUT, Connection
from fixturegen.transport.pacing import wait_for
from fixturegen.triton.walk import find_served
from fixturegen.zoo.found import ZooModel
from fixturegen.zoo.pretrained import ModelFolder

Part = Literal["all", "service", "tensors"]
BUILD_SECONDS = 3600.0


def test(
    model: str | os.PathLike[str],
    url: str,
    *,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    only: Iterable[str] = (),
    headers: Mapping[str, str] | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    wait: float | None = None,
    timeout: float = TIMEOUT,
    launch: str | None = None,
    concurrency: int | None = None,
) -> Report:
    """Do what `fixturegen test` does, without printing.

    A model or a URL that cannot be tested raises FixturegenError. Check the report's `ok`.
    """
    settings = Settings(
        os.fspath(out or ""),
        Connection(url, dict(headers or {}), os.fspath(ca_file) if ca_file else None, timeout),
        only=(only,) if isinstance(only, str) else tuple(only),
        config=os.fspath(config) if config else None,
        wait=wait,
        launch=launch,
        concurrency=concurrency,
    )
    return run(os.fspath(model), settings, Options(), BuildTable(), Console(-1))


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it from a user's file


def run(
    model: str, settings: Settings, options: Options, flags: BuildTable, console: Console
) -> Report:
    """An empty `settings.out` stands for the user's cache."""
    try:
        zoo = local_folder(model, console)
        part = _part_to_build(zoo, settings)
    except (Fault, EnvironmentFault) as error:
        raise UsageError(error.code, error.problem, error.remedy) from error
    settings = replace(settings, out=settings.out or cached_tree(zoo))
    options = replace(options, only=settings.only, part=part, timeout=BUILD_SECONDS)
    if part == "service":  # of which a suite is all that there is
        flags = replace(flags, thorough=True)
    is_new = not os.path.lexists(settings.out)
    try:
        built = run_build(zoo, settings.out, settings.config, options, flags, console)
        _require_fixtures(built)
    except FixturegenError:
        if is_new:
            shutil.rmtree(settings.out, ignore_errors=True)
        raise
    console.close()
    # OUT may hold other models too. Those that did not build have had their say.
    ready = [each.id.rpartition("/")[0] for each in built.results if each.status in SUCCESSES]
    broken = {each.id for each in built.results if each.status == "failed"}
    only = settings.only or tuple(
        name for name in dict.fromkeys(ready) if name and name not in broken
    )
    replayed = run_replay(replace(settings, only=only), Console(console.verbosity))
    said = [each for each in built.results if each.status not in SUCCESSES]
    of_cases = (
        text for each in built.results if each.status in SUCCESSES for text in each.warnings
    )
    warnings = dict.fromkeys([*of_cases, *built.warnings, *replayed.warnings])
    return Report((*said, *replayed.results), tuple(warnings), replayed.error or built.error)


def _require_fixtures(built: Report) -> None:
    if any(each.status in SUCCESSES for each in built.results):
        return
    if first := next((each for each in built.results if each.code != "skip-rule"), None):
        raise UsageError(first.code or "no-fixtures", first.message)
    raise UsageError(*(built.error.args if built.error else ("no-fixtures", "nothing is built")))


def _part_to_build(zoo: str, settings: Settings) -> Part:
    """Raise now, before anything is written, for a model or a server that cannot be tested."""
    config = replace(zoo_config(settings.config, zoo), build=BuildTable(thorough=True))
    found = find_served(zoo, config.data_owner)
    models = [model for model in found.models if not config.skip_reason(model.id)]
    if not found.models:
        raise next((fault for _, fault in found.faults), _no_weights(zoo))
    if settings.launch:
        return "all"
    with closing((client := Client(address_of(settings.connection), config)).transport):
        _wait(client, settings.wait or 0)
        has_graphs, names = any(model.is_graph for model in models), served_names(models, config)
        if has_graphs and _takes_tensors(client, models, settings):
            return "tensors"
        if has_graphs and not client.address.prefix and _has_route(client, names[models[-1].id]):
            return "all"
        services = {model.id: own for model in models if (own := _service_of(model, config))}
        try:
            for model_id, service in services.items():
                find_api(client, model_id, names[model_id].name, service, settings.formats)
        except NoApi:
            if has_graphs and _has_route(client, names[models[-1].id]):
                return "all"
            raise
        if not services and not _has_route(client, names[models[-1].id]):
            problem = (
                f"{client.address} takes no tensors, and {zoo} does not say what else it takes"
            )
            remedy = (
                "Check the URL. For a service, give the model's folder, or an [[endpoint]] rule"
            )
            if len(models) == 1 and (rule := _rule_for(columns_rule, models[0])):
                remedy = f"Check the URL. If it takes rows, their columns need names. {rule}"
            elif len(models) == 1 and (rule := _rule_for(pictures_rule, models[0])):
                remedy = f"Check the URL. If it takes pictures, say how to prepare them. {rule}"
            raise UsageError("unknown-api", problem, remedy)
    return "service" if all({m.id, m.part_of} & services.keys() for m in models) else "all"


def _rule_for(make: Callable[[str, ModelFolder], str | None], model: ZooModel) -> str | None:
    is_bare = model.file.endswith(".onnx") and not (model.archive or model.triton)
    return make(model.id, ModelFolder(model.folder, (model.file,))) if is_bare else None


def _no_weights(zoo: str) -> Fault:
    problem = (
        f"{zoo} holds no weights: no .onnx file, and no model.safetensors beside a config.json"
    )
    return Fault("empty-zoo", problem, "Check the path, and fetch the model's weights")


def _wait(client: Client, seconds: float) -> None:
    def is_ready(left: float) -> bool:
        client.transport.reach()
        with suppress(Fault):
            asked = seconds and not client.address.is_grpc
            return not asked or client.poll(Query("/health", ready_by_status), 5) is not False
        return False

    wait_for(is_ready, client.address, seconds)


def _takes_tensors(client: Client, models: list[ZooModel], settings: Settings) -> bool:
    """Whether the user or the server says so."""
    if settings.formats or client.address.is_grpc:
        return client.address.is_grpc or set(settings.formats) <= set(NAMES)
    rules = (client.config.endpoint_rules(model.id) for model in models)
    if any(
        any(rule.outputs or rule.preset for rule in own) and not service_rule(own) for own in rules
    ):
        return True
    return any(client.ask(protocol_named(name).recognition(False)) for name in NAMES)


def _has_route(client: Client, model: ServedName) -> bool:
    """For tensors, as a server behind a gateway may say nothing of itself."""
    for protocol in (own for name in NAMES if (own := protocol_named(name)).carries_tensors):
        path, _ = protocol.routes("json", Target(model))
        reply = client.try_route(path or "", b"{}", {"Content-Type": "application/json"})
        if not reply or reply.status not in (*ABSENT, 401, 403):
            return True
    return False


def _service_of(model: ZooModel, config: Config) -> Service | None:
    sources = sources_of(model, config)
    if not (source := next((each for each in sources if isinstance(each, ServiceSource)), None)):
        return None
    service = describe(model.id, source.folder, rule_of(model.id, config))
    if service and source.problem:
        raise source.problem
    return service
