"""Decides which recorded tensor is which input or output. Nothing is ever cast or reshaped."""

import os
from collections.abc import Sequence

from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.signature import Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.data.array import load_array_file, load_npz
from fixturegen.generate.drafts import Draft
from fixturegen.zoo.data_sets import DataSet

Given = tuple[str, Tensor]
"""A tensor, and where it came from."""
_Pairs = list[tuple[Port, Given]]


def bind(folder: str, data_set: DataSet, signature: Signature, with_outputs: bool) -> Draft:
    place = os.path.join(folder, data_set.name)
    inputs, outputs = _read(folder, data_set, signature)
    input_pairs = _pair(inputs, signature.inputs, signature.overridable, "input")
    for port, (source, tensor) in input_pairs:
        require_fit(source, tensor, port, "input")
    output_pairs = _pair(outputs if with_outputs else [], signature.tensor_outputs, (), "output")
    doubts = []
    for port, (source, tensor) in output_pairs:
        try:
            require_fit(source, tensor, port, "output")
        except Fault as fault:
            if not port.takes_type(tensor):
                raise
            doubts.append(
                (fault, f'the model computes {tensor} for "{port.name}", but declares {port}')
            )
    fed = {port.name for port, _ in input_pairs}
    if missing := [port for port in signature.inputs if port.name not in fed]:
        listed = ", ".join(f'"{port.name}" ({port})' for port in missing)
        problem = f"{place} has no tensor for input {listed}"
        remedy = f"Record it, as input_{signature.inputs.index(missing[0])}.pb"
        raise Fault("missing-input", problem, remedy)
    warnings = [
        f'{os.path.basename(source)} is named "{tensor.name}", but by position it is "{port.name}"'
        for port, (source, tensor) in input_pairs + output_pairs
        if tensor.name and tensor.name != port.name
    ]
    return Draft(
        data_set.name,
        _by_name(input_pairs),
        {port.name: "recorded" for port, _ in input_pairs},
        _by_name(output_pairs),
        warnings=warnings + [warning for _, warning in doubts],
        doubt=doubts[0][0] if doubts else None,  # exporters do declare wrong shapes
    )


def _read(folder: str, data_set: DataSet, signature: Signature) -> tuple[list[Given], list[Given]]:
    output_files = data_set.outputs
    if len(output_files) > len(signature.tensor_outputs):
        # The graph's type chooses the parser: a sequence would parse as a tensor without an error.
        left_out = {index for index, port in enumerate(signature.outputs) if not port.is_tensor}
        output_files = tuple(f for index, f in enumerate(output_files) if index not in left_out)
    inputs, outputs = (
        [(path := os.path.join(folder, name), load_array_file(path)) for name in names]
        for names in (data_set.inputs, output_files)
    )
    for name in data_set.keyed:
        path = os.path.join(folder, name)
        if name.lower().endswith(".npz"):
            more_inputs, more_outputs = load_npz(path, signature)
            inputs, outputs = inputs + more_inputs, outputs + more_outputs
            continue
        stem = os.path.basename(name)[: -len(".npy")]
        input_names = [port.name for port in signature.inputs + signature.overridable]
        names = input_names + [port.name for port in signature.tensor_outputs]
        if stem not in names:
            problem = f"{path} is named after no input or output, and is not input_N or output_N"
            raise Fault("misnamed-file", problem, suggestion(stem, names))
        side = inputs if stem in input_names else outputs
        side.append((path, replace(load_array_file(path), name=stem)))
    return inputs, outputs


def _pair(
    recorded: list[Given], ports: Sequence[Port], optional: Sequence[Port], role: str
) -> _Pairs:
    by_name = {tensor.name: (source, tensor) for source, tensor in recorded}
    named = [(port, by_name[port.name]) for port in (*ports, *optional) if port.name in by_name]
    all_named = len(named) == len(recorded)
    if all_named and _all_fit(named):
        return named
    overrides = [pair for pair in named if pair[0] in optional and len(recorded) > len(ports)]
    rest = [entry for entry in recorded if all(entry is not taken for _, taken in overrides)]
    placed = list(zip(ports, rest, strict=False)) + overrides
    # A NumPy key was typed on purpose, so position never overrules it as it does a stale name.
    keyed = any(not source.lower().endswith(".pb") for source, tensor in recorded if tensor.name)
    if keyed and not all_named:
        sources = ", ".join(source for source, _ in recorded)
        problem = f"an {role} is given twice, or some by name and some by position: {sources}"
        raise Fault("surplus-file", problem, f"Give each {role} once, and all in the same way")
    if all_named and (keyed or len(rest) > len(ports) or not _all_fit(placed)):
        placed = named
    elif len(rest) > len(ports):
        source, tensor = rest[len(ports)]
        names = ", ".join(f'"{port.name}"' for port in ports) or "none"
        problem = f"{source} holds {tensor}, one tensor too many: the model's {role}s are {names}"
        raise Fault("surplus-file", problem, "Remove it, or check that this is the right model")
    return placed


def _all_fit(pairs: _Pairs) -> bool:
    return all(port.takes(tensor) for port, (_, tensor) in pairs)


def require_fit(source: str, tensor: Tensor, port: Port, role: str) -> None:
    if port.takes(tensor):
        return
    if not port.takes_type(tensor):
        code, how = "type-mismatch", f"as {port.type}"
    elif port.takes_shape((1, *tensor.shape)):
        code, how = "shape-mismatch", "with the batch axis"
    else:
        code, how = "shape-mismatch", "in that shape"
    problem = f'{source} holds {tensor}, but {role} "{port.name}" is {port}'
    raise Fault(code, problem, f"Record it again {how}, or add a [[skip]] rule")


def _by_name(pairs: _Pairs) -> Tensors:
    return {
        port.name: replace(tensor, name=port.name) if tensor.name else tensor
        for port, (_, tensor) in pairs
    }
