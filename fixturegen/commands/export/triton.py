"""A Triton model repository, with each fixture's inputs as warm-up."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial

from fixturegen.commands.export.destination import Files
from fixturegen.commands.export.run import Warnings, export_models, triton_case
from fixturegen.commands.export.sources import Sources
from fixturegen.commands.export.triton_config import Ports, Shapes, config_text, warmup_text
from fixturegen.core.case import TensorCase
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.outcome import Report
from fixturegen.core.tensor import FileSpan
from fixturegen.core.wording import first_few
from fixturegen.generate.verify import unlifted
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph, load_graph
from fixturegen.processes.child import Child, Died
from fixturegen.processes.launch import Launcher
from fixturegen.protocols.stored import StoredModel, stored_case
from fixturegen.protocols.v2_tensors import raw_pieces
from fixturegen.store.fixtures import Fixture
from fixturegen.zoo.found import MODEL_FILE

_SCALARS = (
    "its v2 fixtures hold scalars, which Triton takes and gives as [1]; "
    "build with --scalars-as-1d to replay them against it"
)


def export_triton(
    out: str, dest: str, *, zoo: str | None, config: str | None, only: Iterable[str], timeout: float
) -> Report:
    sources = Sources(out, zoo, config)
    with closing(Child(Launcher(quiet=True))) as child:
        return export_models(out, dest, only, "triton", partial(_files, sources, child, timeout))


def _loaded(
    child: Child, seconds: float, graph: Graph, foreign: Sequence[Fixture]
) -> tuple[Shapes, set[str]]:
    """Its shapes, and the names of those cases of another version that it cannot run."""
    for port in graph.signature.outputs:
        if not port.is_tensor:
            # The backend checks every output, listed or not, and its refusal stops the server.
            problem = f'output "{port.name}" is no tensor ({port}), so Triton would not load it'
            remedy = graph.zipmap_remedy(port.name) or "Export the model with plain tensors"
            raise Unsupported("triton-cannot-load", problem, remedy)
    try:
        shapes = child.call(Shapes, graph.path, seconds=seconds)
        unfit = child.call(_unfit, graph.path, foreign, seconds=seconds) if foreign else set()
    except Died as death:
        remedy = "Raise --timeout" if death.code == "timeout" else "Mend the model"
        problem = f"loading {graph.path} as Triton would {death.problem}"
        raise Fault(death.code, problem, f"{remedy}, or leave it out with --only") from death
    return shapes, unfit


def _unfit(path: str, fixtures: Sequence[Fixture]) -> set[str]:
    from fixturegen.model.runtime import Runtime

    graph, unfit = load_graph(path), set()
    runtime, signature = Runtime(graph), graph.signature
    for fixture in fixtures:
        inputs = unlifted(stored_case(fixture), signature).sample
        try:
            runtime.run(inputs, [port.name for port in signature.outputs])
        except EngineError:
            unfit.add(fixture.case)
    return unfit


def _files(
    sources: Sources,
    child: Child,
    seconds: float,
    name: str,
    versions: Sequence[StoredModel],
    warnings: Warnings,
) -> Files:
    numbers, newest = [int(model.version) for model in versions], versions[-1]
    declared: list[Ports] = []
    warmups, left_out = [], set[str]()
    for number, model in zip(numbers, versions, strict=True):
        if model.manifest.maker != "build":
            problem = f"{model.id} was recorded from a server, so there is no model to export"
            raise Unsupported("missing-model", problem, "Leave it out with --only")
        with sources.graph(model) as graph:
            # Every version runs the one warm-up, and does not load if a request of it fails.
            foreign = () if model is newest else newest.fixtures
            shapes, unfit = _loaded(child, seconds, graph, foreign)
            yield from _model_files(f"{name}/{number}", graph)
        if unfit:
            left_out |= unfit
            text = f"cannot run {first_few(sorted(unfit), 3)}, so the warm-up goes without"
            warnings.append((newest, f"version {number} {text}"))
        ports = Ports()
        for index, fixture in enumerate(model.fixtures):
            case = triton_case(model, fixture)
            ports |= shapes.declare("input", case.sample) | shapes.declare("output", case.answer)
            if _sends_scalars(model, fixture, case):
                warnings.append((model, _SCALARS))
            if model is newest and case.sample and fixture.case not in left_out:
                # Numbered, as a tensor's name need not make a file name.
                files = {key: f"{index}_{i}.bin" for i, key in enumerate(case.sample)}
                warmups.append(warmup_text(fixture.case, case.sample, files))
                for key, file in files.items():
                    yield f"{name}/warmup/{file}", raw_pieces(case.sample[key])
        declared.append(ports)
        if ports != declared[0]:
            raise Fault(
                "triton-versions",
                f"{versions[0].id} and {model.id} differ in their inputs "
                "or outputs, and Triton has one config.pbtxt for all versions",
                "Give one a `served_as` in a [[model]] rule, or choose one with --only",
            )
    yield f"{name}/config.pbtxt", [config_text(name, numbers, declared[0], warmups).encode()]


def _sends_scalars(model: StoredModel, fixture: Fixture, case: TensorCase) -> bool:
    tensors = (*case.sample.values(), *case.answer.values())
    built = any(exchange.format == model.format_name for exchange in fixture.exchanges)
    return built and not all(tensor.shape for tensor in tensors)


def _model_files(folder: str, graph: Graph) -> Files:
    if MODEL_FILE in graph.weight_files:
        problem = (
            f"{graph.path} keeps weights in {MODEL_FILE}, the name that Triton gives the model"
        )
        raise Unsupported("triton-cannot-load", problem, "Save the weights under another name")
    paths = {name: os.path.join(os.path.dirname(graph.path), name) for name in graph.weight_files}
    for name, path in (paths | {MODEL_FILE: graph.path}).items():
        yield f"{folder}/{name}", [FileSpan(path, 0, os.path.getsize(path))]
