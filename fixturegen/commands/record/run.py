"""One run of `fixturegen record`."""

import os
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote, unquote, urlsplit

from fixturegen.commands.record.bodies import read_bodies
from fixturegen.commands.record.client import ROUNDS, Client
from fixturegen.commands.record.json_recorder import JsonRecorder
from fixturegen.commands.record.recording import Recording, is_usable_id
from fixturegen.config.load import find_config
from fixturegen.config.lookup import Config
from fixturegen.core.case import ServedName
from fixturegen.core.errors import UsageError
from fixturegen.core.outcome import Report
from fixturegen.core.secrets import MASK, masked_url, with_variables
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.protocols import json, v2
from fixturegen.protocols.json.documents import parse
from fixturegen.protocols.json.layout import exchange_at
from fixturegen.report.console import Console
from fixturegen.store.tree import Tree
from fixturegen.transport.address import Address, address_of
from fixturegen.transport.base import MAX_SECONDS, Connection, invalid, require_range

_CHAT_PATH = "/v1/chat/completions"


@dataclass(frozen=True)
class Options:
    """What is to be recorded."""

    connection: Connection
    out: str
    requests: str | None = None
    name: str | None = None
    only: tuple[str, ...] = ()
    thorough: bool | None = None
    force: bool = False
    config: str | None = None
    wait: float = 0

    def __post_init__(self) -> None:
        require_range("wait", self.wait, 0, MAX_SECONDS)
        if self.requests is None and self.name is not None and not self.generates:
            raise invalid("--name needs --requests", "Choose among a server's models with --only")
        if self.requests is not None and (self.only or self.thorough):
            flag = "--only" if self.only else "--thorough"
            raise invalid(f"{flag} does not go with --requests", "Leave one of them out")
        if not self.out or (os.path.exists(self.out) and not os.path.isdir(self.out)):
            raise invalid(f'OUT is "{self.out}", which is no folder', "Give a folder as OUT")

    @property
    def generates(self) -> bool:
        """Whether the URL is that of OpenAI's chat or completions."""
        return self.connection.url.partition("?")[0].endswith(("/v1/completions", _CHAT_PATH))


def run(options: Options, console: Console) -> Report:
    address, config = address_of(options.connection), find_config(options.config)
    if options.generates and (report := _from_prompts(options, address, config, console)):
        return report
    if options.requests is not None:
        return _from_bodies(options, options.requests, address, config, console)
    return _from_metadata(options, address, config, console)


def _from_prompts(
    options: Options, address: Address, config: Config, console: Console
) -> Report | None:
    """None for bodies that ask for more than a greedy text, which are recorded as any JSON is."""
    from fixturegen.commands.record.chat_recorder import ChatRecorder, own_probes, sample_probes

    is_chat, model = address.prefix.endswith(_CHAT_PATH), next(iter(options.only), "")
    bodies = read_bodies(options.requests) if options.requests is not None else {}
    if not (probes := own_probes(bodies, is_chat) if bodies else sample_probes(is_chat)):
        return None
    if len(options.only) > 1:
        raise invalid("--only is given twice", "Record one language model at a time")
    for body in list(bodies.values())[:1]:
        model = str(parse(body.data).get("model") or "")
    model_id, tree = _model_id(masked_url(address.prefix), options.name), Tree(options.out)
    with closing(Client(address)) as client:
        client.wait(
            options.wait, None, partial(client.is_loading, "", b"{}", exchange_at("").headers)
        )
        with tree.locked():
            recorder = ChatRecorder(client, config, is_chat, model)
            return recorder.record(Recording(tree, model_id, options.force), probes, console)


def _from_metadata(options: Options, address: Address, config: Config, console: Console) -> Report:
    from fixturegen.commands.record.v2_recorder import ServerRecorder, root_and_model

    root, named = root_and_model(address)
    if named and options.only:
        raise invalid("the URL names a model, and so does --only", "Give the server's root")
    thorough = config.build.thorough is not False if options.thorough is None else options.thorough
    config = replace(config, build=replace(config.build, thorough=thorough))
    with closing(Client(root)) as client:
        client.wait(options.wait, v2.PROTOCOL.server_ready(root.is_grpc))
        recorder = ServerRecorder(client, Tree(options.out), config, console, options.force)
        return recorder.record(options.only, named)


def _from_bodies(
    options: Options, file: str, address: Address, config: Config, console: Console
) -> Report:
    if address.is_grpc:
        raise invalid("--requests holds JSON, which gRPC does not carry", "Give the HTTP URL")
    typed = urlsplit(options.connection.url)
    # With its last slash, to which a server may answer otherwise.
    path = quote(typed.path or "/", safe="/%!$&'()*+,;=:@")
    model_id = _model_id(masked_url(path), options.name)
    bodies, tree = read_bodies(file), Tree(options.out)
    first, *_ = (with_variables(body.data) for body in bodies.values())  # all must be set
    with closing(Client(replace(address, prefix=""))) as client:
        recorder = JsonRecorder(client, path, model_id, config)
        ready = json.PROTOCOL.server_ready(False, {"ready": recorder.ready})
        is_loading = partial(client.is_loading, path, first, exchange_at(path).headers)
        client.wait(options.wait, ready, is_loading)
        with tree.locked():
            recording = Recording(tree, model_id, options.force)
            console.start(ROUNDS)
            results = recorder.record(recording, bodies, lambda: console.step(model_id))
            outcomes = recording.store(ServedName(model_id), Signature((), ()), results)
    if typed.query:
        recorder.warnings.append("the URL's query is not stored: add it to the URL of each replay")
    if masked_url(path) != path:
        hint = "give replay the whole URL, with the credential"
        recorder.warnings.append(f"the route is stored as {masked_url(path)}: {hint}")
    return Report(tuple(outcomes), (*recorder.warnings, *recording.warnings))


def _model_id(path: str, name: str | None) -> str:
    segments = (segment for segment in reversed(path.split("/")) if segment not in ("", MASK))
    model_id = unquote(next(segments, "")) if name is None else name
    if not is_usable_id(model_id):
        problem = "the URL's path gives no name" if name is None else "--name is no name"
        remedy = "Give a --name without a backslash, in which no part is empty or starts with a dot"
        raise UsageError("invalid-name", f'{problem} for a folder: "{model_id}"', remedy)
    return model_id
