"""Turns a classifier's maps from label to score, which no protocol carries, into a table."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto, helper

from fixturegen.convert import graphs
from fixturegen.core.wording import first_few

Labels = list[str | int]
_SHOWN = 10


def _zipped(model: ModelProto) -> dict[str, NodeProto]:
    """The ZipMap behind each output that has one."""
    makers = {name: node for node in model.graph.node for name in node.output}
    found = {}
    for value in model.graph.output:
        node = makers.get(value.name)
        while node and graphs.is_op(node, "Identity"):
            node = makers.get(node.input[0])
        if node and (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
            found[value.name] = node
    return found


def class_labels(model: ModelProto) -> dict[str, Labels]:
    """For each output of a ZipMap, the label of each column."""
    return {name: _labels(node) for name, node in _zipped(model).items()}


def _labels(node: NodeProto) -> Labels:
    texts = [text.decode() for attribute in node.attribute for text in attribute.strings]
    return [*texts, *(number for attribute in node.attribute for number in attribute.ints)]


def expose_scores(model: ModelProto) -> dict[str, str]:
    """Add each ZipMap's scores as a last output, and return their names by the ZipMap's own."""
    types, names, added = graphs.value_types(model), graphs.Names(model), {}
    for name, node in _zipped(model).items():
        added[name] = scores = names.fresh(f"{name}_scores")
        known = types[node.input[0]].tensor_type.shape.dim if node.input[0] in types else ()
        rows = [dim.dim_param or dim.dim_value or None for dim in known[:-1]] if known else [None]
        shape = [*rows, len(_labels(node))]
        model.graph.node.append(helper.make_node("Identity", node.input, [scores]))
        model.graph.output.append(helper.make_tensor_value_info(scores, TensorProto.FLOAT, shape))
    return added


def without_zipmaps(model: ModelProto) -> ModelProto:
    """Each output keeps its name and its place."""
    graph, names = model.graph, graphs.Names(model)
    added = expose_scores(model)
    renamed = {name: names.fresh(f"{name}_map") for name in added}
    renamed |= {scores: name for name, scores in added.items()}
    graphs.rename(graph, renamed)
    for name in reversed(added):
        table = graph.output.pop()
        next(value for value in graph.output if value.name == name).type.CopyFrom(table.type)
    graphs.remove(graph.value_info, lambda value: value.name in added)
    return model


def keep_labels(model: ModelProto, labels: Mapping[str, Labels], folder: Path) -> Iterator[str]:
    """Store them in the model and in a file that a `labels` rule can name, and yield notes."""
    for number, (name, classes) in enumerate(labels.items()):
        text = json.dumps(classes, ensure_ascii=False)
        model.metadata_props.add(key=f"class_labels.{name}", value=text)
        file = f"labels_{number}.json" if len(labels) > 1 else "labels.json"
        (folder / file).write_text(f"{text}\n", "utf-8")
        shown = first_few(classes, _SHOWN, lambda label: json.dumps(label, ensure_ascii=False))
        yield f'the columns of "{name}" are the classes {shown}, as {file} lists them'
