"""Exports a .pt2 program, a TorchScript module or a `module:callable`."""
# mypy: disable-error-code="import-not-found"

import importlib
import inspect
import os
import sys
from collections.abc import Mapping
from functools import reduce
from typing import Any

from job_protocol import Declined, Task, main, needing

with needing("torch", "onnx", "onnxscript"):
    import torch
    from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten


def leaves(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if leaf is not None]


def arrays(tree: Any) -> list[Any]:
    return [torch.as_tensor(leaf).detach().cpu().numpy() for leaf in leaves(tree)]


def output_keys(result: Any) -> list[Any]:
    """The keys of a dict or named tuple that hold a tensor, unless one holds several."""
    keys = result if isinstance(result, dict) else getattr(result, "_fields", ())
    counts = {k: len(leaves(result[k] if keys is result else getattr(result, k))) for k in keys}
    return [key for key in counts if counts[key]] if set(counts.values()) <= {0, 1} else []


def record(job: Task, cases: list[Any], call: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Run every case. Returns the inputs to trace with, and the exporter's common options."""
    names: list[str] = []

    def run(case: list[Any]) -> list[Any]:
        with torch.no_grad():
            result = call(*map(torch.from_numpy, case))
        outputs, keys = arrays(result), output_keys(result)
        if len(keys) != len(outputs) or set(keys) & set(job.settings["names"]):
            keys = [f"output_{n}" for n in range(len(outputs))] if outputs[1:] else ["output"]
        names[:] = map(str, keys)
        return outputs

    # Tracing takes a size of 1 for a constant, so use the case with the fewest of those.
    case = min(job.record(cases, run), key=lambda case: sum(a.shape.count(1) for a in case))
    options = {"input_names": job.settings["names"], "output_names": names, "external_data": False}
    return tuple(torch.tensor(array) for array in case), options


def by_parameter(example: Any, order: list[str]) -> dict[str, Any]:
    """The example's values in forward's order. None leaves a parameter at its default."""
    if not isinstance(example, Mapping):
        values = example if isinstance(example, (tuple, list)) else [example]
        labels = [*order, *(f"input_{n}" for n in range(len(order), len(values)))]
        example = {labels[at]: value for at, value in enumerate(values)}
    for name, value in example.items():
        if name not in order or isinstance(value, (tuple, list, Mapping)):
            problem = f'its example does not fit forward({", ".join(order)}) at "{name}"'
            remedy = "Return one tensor for each input, in a tuple or in a dict by name"
            raise Declined("unsupported-source", problem, remedy)
    return {name: example[name] for name in order if example.get(name) is not None}


def parameters(
    job: Task, declared: list[tuple[str, bool]], example: Any
) -> tuple[list[str], list[Any]]:
    """Of forward's (name, is required) parameters, those that get a tensor; and the example."""
    wanted, count = job.settings["named"], job.settings["unnamed"]
    if not declared:
        values = arrays(example)
        return wanted or [f"input_{n}" for n in range(max(1, len(values), count))], values
    given = by_parameter(example, [name for name, _ in declared])
    wanted = [*wanted, *given]
    names = [n for at, (n, needed) in enumerate(declared) if needed or at < count or n in wanted]
    return names, arrays(list(given.values()))


def from_program(job: Task) -> None:
    with open(job.settings["files"][0], "rb") as file:  # a path would have to end in .pt2
        program = torch.export.load(file)
    example, structure = tree_flatten(program.example_inputs)
    if program.example_inputs is None or not all(map(torch.is_tensor, example)):
        problem = "its example is missing, or holds something other than tensors"
        raise Declined("unsupported-source", problem, "Export it again with tensor arguments only")
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    ports = [
        {"name": name, "shape": [d if isinstance(d, int) else None for d in values[name].shape]}
        for name in program.graph_signature.user_inputs
    ]
    job.result["symbols"] = {p["name"]: list(map(str, values[p["name"]].shape)) for p in ports}
    module = program.module()

    def call(*tensors: Any) -> Any:
        args, kwargs = tree_unflatten(list(tensors), structure)
        return module(*args, **kwargs)

    _, options = record(job, job.ask(ports, arrays(example)), call)
    opset = max(job.settings["opset"] or 18, 18)
    torch.onnx.export(program, (), job.model_file, dynamo=True, opset_version=opset, **options)


def from_script(job: Task, module: Any, example: Any = None) -> None:
    declared = [(a.name, not a.has_default_value()) for a in module.forward.schema.arguments[1:]]
    names, example = parameters(job, declared, example)
    order = [name for name, _ in declared]
    names = order[: max(map(order.index, names), default=-1) + 1]  # it takes no keywords
    tensors, options = record(job, job.ask([{"name": n} for n in names], example), module.eval())
    axes = {n: {a: f"{n}_{a}" for a in job.settings["dynamic"][n]} for n in names}
    opset = job.settings["opset"] or 17
    options.update(dynamo=False, dynamic_axes=axes, opset_version=opset)
    torch.onnx.export(module, tensors, job.model_file, **options)


def construct(reference: str) -> tuple[Any, Any]:
    place, _, attribute = reference.rpartition(":")
    sys.path.insert(0, os.getcwd())
    if place.endswith(".py"):
        folder, place = os.path.split(os.path.abspath(place[:-3]))
        sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    made: Any = reduce(getattr, attribute.split("."), importlib.import_module(place))
    sys.dont_write_bytecode = False
    torch.manual_seed(0)
    made = made if isinstance(made, torch.nn.Module) else made()
    module, example = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(module, torch.nn.Module):
        remedy = "Return a torch.nn.Module, or a pair of it and its example inputs"
        raise Declined("unsupported-source", f"it gives a {type(module).__name__}", remedy)
    return module.eval(), example


def from_module(job: Task, module: Any, example: Any) -> None:
    found = inspect.signature(module.forward).parameters.values()
    declared = [(p.name, p.default is p.empty) for p in found if p.kind is p.POSITIONAL_OR_KEYWORD]
    if declared:  # else it takes *args
        declared += [(p.name, p.default is p.empty) for p in found if p.kind is p.KEYWORD_ONLY]
    names, example = parameters(job, declared, example)

    class Positional(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *tensors: Any) -> Any:
            if not declared:
                return self.model(*tensors)
            return self.model(**{name: tensors[at] for at, name in enumerate(names)})

    wrapper = Positional().eval()
    tensors, options = record(job, job.ask([{"name": n} for n in names], example), wrapper)
    free = [dict.fromkeys(job.settings["dynamic"][n], torch.export.Dim.DYNAMIC) for n in names]
    shapes = (tuple(free),) if any(free) else None
    opset = max(job.settings["opset"] or 18, 18)
    options.update(dynamo=True, dynamic_shapes=shapes, opset_version=opset)
    torch.onnx.export(wrapper, tensors, job.model_file, **options)


def export(job: Task) -> None:
    kind, source = job.settings["kind"], job.settings["files"][0]
    if kind == "pt2":
        from_program(job)
    elif kind == "torchscript":
        from_script(job, torch.jit.load(source, map_location="cpu"))
    else:
        module, example = construct(source)
        scripted = isinstance(module, torch.jit.ScriptModule)
        (from_script if scripted else from_module)(job, module, example)


if __name__ == "__main__":
    main(export)
