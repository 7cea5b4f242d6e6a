"""`fixturegen init`: a config that fits a zoo. One `#` less on any line leaves it valid."""

import os
import textwrap
from collections.abc import Iterator

from fixturegen.commands.init.data_files import Finds, finds_by_model
from fixturegen.config.load import FILE_NAME, lies_inside, zoo_config
from fixturegen.config.rules import toml_key, toml_value
from fixturegen.core.errors import EnvironmentFault, Fault, UsageError
from fixturegen.core.signature import Dim, Signature
from fixturegen.core.wording import first_few
from fixturegen.model.graph import load_graph
from fixturegen.report.console import printable
from fixturegen.triton.walk import find_served
from fixturegen.zoo.found import Zoo, ZooModel

_MODELS_DESCRIBED, _PORTS_LISTED = 50, 8
_HEAD = """\
## Rules for fixturegen. This works as it is; docs/config.md in its repository lists every key.
## To use one of the rules below, take the # off its lines. Paths start at this file's folder.
"""


def write_starter(zoo: str) -> tuple[str, Zoo]:
    """The new config's path, and what is in the zoo."""
    found = find_served(zoo, triton=True)
    # A new one in the zoo would silently take the place of one in the working folder.
    if existing := zoo_config(None, zoo).path:
        raise _taken(existing)
    if not (found.models or found.faults or found.skipped):
        remedy = "Give a folder with .onnx files. `fixturegen import` converts other models"
        raise Fault("no-fixtures", f"found no model in {zoo}", remedy)
    signatures = _signatures(found)
    folder = zoo if os.path.isdir(zoo) else os.path.dirname(zoo)
    text = "\n".join([_HEAD, *_blocks(found, signatures, folder, whole=os.path.isdir(zoo))])
    path = os.path.join(folder, FILE_NAME)
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise _taken(path) from error
    except OSError as error:
        problem = f"cannot write {path}: {error.strerror}"
        remedy = "Make the folder writable, or do without: `fixturegen build` needs no config"
        raise EnvironmentFault("cannot-write", problem, remedy) from error
    return path, found


def _taken(path: str) -> UsageError:
    problem = f"{path} exists already, and a build of this zoo reads it"
    return UsageError("config-exists", problem, "Edit it, or move it away and run this again")


def _signatures(zoo: Zoo) -> dict[str, Signature]:
    """Of the plain ONNX files. One that cannot be read joins the zoo's faults."""
    found = {}
    for model in zoo.models[:_MODELS_DESCRIBED]:
        if not model.archive and model.file.lower().endswith(".onnx"):
            try:
                found[model.id] = load_graph(model.path).signature
            except Fault as fault:
                zoo.faults.append((model.id, fault))
    return found


def _blocks(zoo: Zoo, signatures: dict[str, Signature], folder: str, whole: bool) -> Iterator[str]:
    described = zoo.models[:_MODELS_DESCRIBED]
    finds = finds_by_model(zoo.models, signatures, folder, whole)
    broken = {name for name, _ in zoo.faults}
    for model in described:
        if model.id not in broken:
            yield from _model_blocks(model, signatures.get(model.id), finds.get(model.id, Finds()))
    if rest := len(zoo.models) - len(described):
        yield _prose(f"{rest:,} more models are built too. In `match`, * and ** cover several.")
    for name, fault in zoo.faults[:_MODELS_DESCRIBED]:
        yield _prose(f"{name} cannot be built: {fault}") + _rule("skip", name, reason=fault.code)
    yield "## ---- all models ----"
    if any(model.data_sets for model in zoo.models):
        advice = "Keep the recorded inputs, and let the outputs follow a model that is retrained."
        yield _prose(advice) + _rule("model", "**", outputs="computed")
    advice = "A server may compute in float16. To hold it to float32, or to allow int8:"
    yield _prose(advice) + _rule("tolerance", "**", precision="float32")


def _model_blocks(model: ZooModel, signature: Signature | None, finds: Finds) -> Iterator[str]:
    lines = [f"---- {model.id} ----"]
    for role in ("inputs", "outputs") if signature else ():
        ports = getattr(signature, role)
        lines += [f"{role[:-1]:<6} {port.name}: {port}" for port in ports[:_PORTS_LISTED]]
        lines += [f"and {len(ports) - _PORTS_LISTED} more {role}"] * (len(ports) > _PORTS_LISTED)
    if names := [data_set.name for data_set in model.data_sets]:
        lines.append(f"recorded: {first_few(names, 3)}")
    heading = "".join(f"## {printable(line)}\n" for line in lines)
    blocks = []
    for data, note in finds.data.items():
        keys = {"data": data, "tokenizer": finds.tokenizer if data in finds.texts else None}
        blocks.append(
            _prose(f"Cases from your own data. {note}") + _rule("model", model.id, **keys)
        )
    if finds.tokenizer and not finds.texts:
        advice = "For cases from your own text, write that file with one text on each line."
        keys = {"data": "sentences.txt", "tokenizer": finds.tokenizer}
        blocks.append(_prose(advice) + _rule("model", model.id, **keys))
    if finds.labels:
        advice = "Name the best classes of each case."
        ports = signature.tensor_outputs if signature else ()
        floats = [port.name for port in ports if "float" in (port.type or "")]
        keys = {"labels": finds.labels, "labels_output": floats[0] if floats[1:] else None}
        blocks.append(_prose(advice) + _rule("model", model.id, **keys))
    if signature and (sizes := _sizes(signature)):
        advice = "Fix the sizes of free axes in made-up cases. Those left out are varied."
        # A model with recorded data has no made-up case unless it asks for one.
        blocks.append(_prose(advice) + _rule("model", model.id, cases=1) + sizes)
    if not blocks:
        advice = "Give the name under which your server has it."
        blocks.append(_prose(advice) + _rule("model", model.id, served_as="my_model"))
    yield heading + "\n".join(blocks)


def _sizes(signature: Signature) -> str:
    def size(axis: int, shape: tuple[Dim, ...]) -> int:
        if axis == 0 or len(shape) != 4:
            return 16 if axis else 2
        return 3 if axis == 1 and shape[-1] not in (1, 3, 4) else 224

    dims: dict[str, int] = {}
    shapes = []
    for port in signature.inputs:
        axes = list(enumerate(shape := port.shape or ()))
        for axis, dim in axes:
            if isinstance(dim, str):
                dims.setdefault(dim, 16 if "seq" in dim.lower() else size(axis, shape))
        if any(dim is None for _, dim in axes):
            sizes = [
                d if isinstance(d, int) else dims.get(d or "", size(a, shape)) for a, d in axes
            ]
            shapes.append(f"# inputs.{toml_key(port.name)} = {{ shape = {sizes} }}\n")
    pairs = ", ".join(f"{toml_key(name)} = {value}" for name, value in dims.items())
    return "".join([f"# dims = {{ {pairs} }}\n"] * bool(dims) + shapes[:_PORTS_LISTED])


def _prose(text: str) -> str:
    lines = textwrap.wrap(printable(text.replace("\n", ". ")), 97)
    return "".join(f"## {line}\n" for line in lines)


def _rule(table: str, match: str, **keys: object) -> str:
    given = {"match": match} | {key: value for key, value in keys.items() if value is not None}
    return f"# [[{table}]]\n" + "".join(f"# {key} = {toml_value(v)}\n" for key, v in given.items())


def out_for(zoo: str) -> str:
    """A new folder, outside the zoo."""
    out = "fixtures"
    if lies_inside(".", zoo):
        out = os.path.relpath(os.path.realpath(zoo) + "-fixtures")
    while os.path.lexists(out):
        out += "-onnx"
    return out
