"""Exports a Paddle inference model.

paddle2onnx gets multi-class NMS wrong, so each one is cut out of its result. In its place goes
a `fixturegen.MulticlassNms` node, which fixturegen expands into standard operators.
"""
# mypy: disable-error-code="import-not-found"

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from job_protocol import Declined, Task, main, needing

with needing("paddle", "paddle2onnx", "onnx"):
    import onnx
    import paddle
    import paddle2onnx
    from onnx import helper, numpy_helper
    from paddle import inference

# An nms_top_k that no model has, by which each operator is found again after the export.
MARK = 2_000_000_000
# The operators of which paddle2onnx reads a double. They hold constants, which need every digit.
CONSTANTS = r"\d+\.(full|assign_value_?|set_value\w*)"


def tagged(tree: Any, pattern: str) -> Iterator[dict[str, Any]]:
    """The operators, types or attributes of a program that have such a tag."""
    if isinstance(tree, dict):
        if re.fullmatch(pattern, str(tree.get("#"))):
            yield tree
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        yield from tagged(branch, pattern)


def narrow_attributes(program: Any) -> None:
    """Paddle 3 stores some as doubles. paddle2onnx skips those, and exports some other number."""
    double = r"\d+\.a_f64"
    kept = {id(value) for op in tagged(program, CONSTANTS) for value in tagged(op, double)}
    for value in tagged(program, double):
        if id(value) not in kept:
            value["#"] = value["#"].replace("f64", "f32")


def mark(program: Any) -> dict[int, dict[str, Any]]:
    """Give every NMS the same plain form, and return the true attributes by mark."""
    found = {}
    for number, op in enumerate(tagged(program, r"\d+\.multiclass_nms3"), MARK):
        slots = {attribute["N"]: attribute["AT"] for attribute in op["A"]}
        found[number] = true = {name: slot["D"] for name, slot in slots.items()}
        rows = op["O"][0]["TT"]["D"]
        obstacles = {
            "an adaptive threshold (nms_eta)": true["nms_eta"] < 1 and true["nms_threshold"] > 0.5,
            "boxes of each class (rois_num)": op["I"][2]["%"] != 0,
            "polygons in place of boxes": rows[1][-1] not in (6, -1),
            "another type than float32": not rows[0]["#"].endswith("t_f32"),
        }
        for obstacle in filter(obstacles.get, obstacles):
            problem = f"its multiclass_nms3 uses {obstacle}, which NonMaxSuppression cannot express"
            raise Declined("unsupported-operator", problem, "Save it without that, or without NMS")
        plain = {"nms_top_k": number, "keep_top_k": 1, "background_label": -1, "normalized": True}
        for name, value in plain.items():
            slots[name]["D"] = value
    return found


def cut_out(graph: Any, marked: dict[int, dict[str, Any]]) -> None:
    kept: list[Any] = []
    constants, remaining = {}, iter(list(graph.node))
    for node in remaining:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                cut_out(attribute.g, marked)
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
        if node.op_type == "NonMaxSuppression" and node.input[2:] and node.input[2] in constants:
            number = numpy_helper.to_array(constants[node.input[2]]).item()
            if number in marked:
                # The nodes of one operator lie together, and these end its three outputs.
                ends = [
                    next(n.output[0] for n in remaining if n.op_type == last)
                    for last in ("Squeeze", "Cast", "Cast")
                ]
                true = marked.pop(number)
                kept = [n for n in kept if not set(n.output) & set(node.input[2:])]
                node = helper.make_node(
                    "MulticlassNms", node.input[:2], ends, domain="fixturegen", **true
                )
        kept.append(node)
    del graph.node[:]
    graph.node.extend(kept)


def as_json(job: Task, model: str, params: str) -> tuple[str, str]:
    """A .pdmodel, translated to the format of Paddle 3."""
    prefix = str(job.folder / "translated")
    with paddle.pir_utils.OldIrGuard():
        executor = paddle.static.Executor(paddle.CPUPlace())
        old = paddle.static.load_inference_model(os.path.splitext(model)[0], executor)[0]
    program = paddle.pir.translate_to_pir(old.desc)
    paddle2onnx.load_parameter(program)
    paddle2onnx.save_program(program, prefix)
    return f"{prefix}.json", params and f"{prefix}.pdiparams"


def export(job: Task) -> None:
    model, params = [*job.settings["files"], ""][:2]
    config = inference.Config(model, params)
    config.switch_ir_optim(False)
    config.disable_mkldnn()
    predictor = inference.create_predictor(config)
    names = predictor.get_input_names()
    if model.endswith(".pdmodel"):
        model, params = as_json(job, model, params)
    program = json.loads(Path(model).read_text("utf-8"))
    narrow_attributes(program)
    marked = mark(program)
    plain = job.folder / "plain.json"
    plain.write_text(json.dumps(program), "utf-8")
    # Its own optimisers would merge the nodes to cut out, and run `pip install`.
    options = {"enable_optimize": False, "optimize_tool": "None"}
    opset = max(job.settings["opset"] or 17, 13 if marked else 7)
    paddle2onnx.export(str(plain), params, job.model_file, opset_version=opset, **options)
    exported = onnx.load(job.model_file)
    cut_out(exported.graph, marked)
    if marked:
        problem = "this paddle2onnx writes multiclass_nms3 in an unknown form"
        raise Declined("unsupported-operator", problem, "Use paddle2onnx 2.1.0")
    onnx.save(exported, job.model_file)
    if any(node.op_type == "LogSoftmax" for node in exported.graph.node):
        job.floor = -64  # where Paddle cuts it off on a CPU, and ONNX goes on

    def run(case: list[Any]) -> list[Any]:
        for at, name in enumerate(names):
            predictor.get_input_handle(name).copy_from_cpu(case[at])
        predictor.run()
        return [predictor.get_output_handle(n).copy_to_cpu() for n in predictor.get_output_names()]

    declared = {value.name: value.type.tensor_type for value in exported.graph.input}
    ports = [
        {
            "name": name,
            "type": onnx.helper.tensor_dtype_to_np_dtype(declared[name].elem_type).name,
            "shape": [d.dim_value if d.dim_value > 0 else None for d in declared[name].shape.dim],
        }
        for name in names
    ]
    job.record(job.ask(ports), run)


if __name__ == "__main__":
    main(export)
