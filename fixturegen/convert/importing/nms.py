"""Paddle's multi-class NMS in standard operators (opset 13 and later).

Every step after NonMaxSuppression works on a dense [image, class, box] table, so the rows come out
in Paddle's order whatever order an engine gives its selection in. Nor does anything depend on how
TopK breaks ties, as OpenVINO does not do that by index.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fixturegen.model.graph import subgraphs


def _keep_best(out: str, table: str, count: str) -> str:
    """Nodes that blank all but the best `count` along the last axis. Of equals, the first stay."""
    return f"""
    {out}_top, {out}_top_at = TopK <axis = -1> ({table}, {count})
    {out}_bar = Slice({out}_top, at_last, {count}, at_last)
    {out}_above = Greater({table}, {out}_bar)
    {out}_level = Equal({table}, {out}_bar)
    {out}_above_ones = Cast <to = 7> ({out}_above)
    {out}_level_ones = Cast <to = 7> ({out}_level)
    {out}_taken = ReduceSum({out}_above_ones, at_last)
    {out}_queue = CumSum({out}_level_ones, last)
    {out}_place = Add({out}_taken, {out}_queue)
    {out}_fits = LessOrEqual({out}_place, {count})
    {out}_admitted = And({out}_level, {out}_fits)
    {out}_stays = Or({out}_above, {out}_admitted)
    {out} = Where({out}_stays, {table}, lowest)
    """


_BODY = f"""
nms (boxes, scores) => (rows, index, counts) {{
    shape = Shape(scores)
    classes = Gather(shape, at_1)
    proposals = Gather(shape, at_2)
    nothing = Expand(lowest, shape)

    # Paddle keeps each class's best nms_top_k boxes before it suppresses any.
    per_class = Min(nms_top_k, proposals)
    {_keep_best("shortlist", "scores", "per_class")}
    class_count = Squeeze(classes)
    class_ids = Range(zero, class_count, one)
    class_column = Unsqueeze(class_ids, at_1)
    is_background = Equal(class_column, background_label)
    candidates = Where(is_background, lowest, shortlist)

    # To Paddle an inverted box has no area, where NonMaxSuppression would turn it round.
    near = Slice(boxes, at_0, at_2, at_2)
    far = Slice(boxes, at_2, at_4, at_2)
    far_edge = Add(far, pixel)
    inverted = Less(far, near)
    far_corner = Where(inverted, near, far_edge)
    corners = Concat <axis = 2> (near, far_corner)

    selected = NonMaxSuppression(corners, candidates, per_class, nms_threshold, score_threshold)
    selected_scores = GatherND(scores, selected)
    survivors = ScatterND(nothing, selected, selected_scores)

    # The best keep_top_k of each image. The other bounds keep the sort keys below within 32 bits.
    flat = Flatten <axis = 1> (survivors)
    cells = Mul(classes, proposals)
    selected_shape = Shape(selected)
    selected_count = Gather(selected_shape, at_0)
    at_least_one = Max(selected_count, at_1)
    per_image = Min(keep_top_k, cells, at_least_one)
    {_keep_best("kept", "flat", "per_image")}
    top, top_at = TopK <axis = 1> (kept, per_image)
    top_first = Slice(top, at_0, at_1, at_1)
    top_padded = Concat <axis = 1> (top_first, top)
    top_before = Slice(top_padded, at_0, per_image, at_1)
    falls = Less(top, top_before)
    fall_ones = Cast <to = 7> (falls)
    rank = CumSum(fall_ones, one)

    # Sort by cell, then by score, then by class. Adding the place makes each sort stable.
    place_count = Squeeze(per_image)
    places = Range(zero, place_count, one)
    by_cell, cell_order = TopK <axis = 1, largest = 0> (top_at, per_image)
    cell_rank = GatherElements <axis = 1> (rank, cell_order)
    rank_start = Mul(cell_rank, per_image)
    score_key = Add(rank_start, places)
    score_keys, score_order = TopK <axis = 1, largest = 0> (score_key, per_image)
    by_score = GatherElements <axis = 1> (by_cell, score_order)
    top_class = Div(by_score, proposals)
    class_start = Mul(top_class, per_image)
    class_key = Add(class_start, places)
    class_keys, class_order = TopK <axis = 1, largest = 0> (class_key, per_image)
    sorted_at = GatherElements <axis = 1> (by_score, class_order)
    sorted_score = GatherElements <axis = 1> (kept, sorted_at)

    filled = Greater(sorted_score, lowest)
    filled_axes = NonZero(filled)
    filled_at = Transpose(filled_axes)
    score_list = GatherND(sorted_score, filled_at)
    cell_list = GatherND(sorted_at, filled_at)
    score = Unsqueeze(score_list, at_1)
    cell = Unsqueeze(cell_list, at_1)
    class_id = Div(cell, proposals)
    class_offset = Mul(class_id, proposals)
    box_id = Sub(cell, class_offset)
    image = Slice(filled_at, at_0, at_1, at_1)
    box_at = Concat <axis = 1> (image, box_id)
    box = GatherND(boxes, box_at)
    label = Cast <to = 1> (class_id)
    rows = Concat <axis = 1> (label, score, box)

    image_offset = Mul(image, proposals)
    wide_index = Add(image_offset, box_id)
    index = Cast <to = 6> (wide_index)
    filled_ones = Cast <to = 6> (filled)
    counts = ReduceSum <keepdims = 0> (filled_ones, at_1)
}}
"""
_NO_LIMIT = 2**31 - 1


def expand_nms(graph: Any) -> None:
    """Replace the Paddle exporter's placeholders, in subgraphs too."""
    for at in reversed(range(len(graph.node))):
        node = graph.node[at]
        for subgraph in subgraphs(node):
            expand_nms(subgraph)
        if (node.domain, node.op_type) == ("fixturegen", "MulticlassNms"):
            parts = _parts(node)
            del graph.node[at]
            for offset, part in enumerate(parts):
                graph.node.insert(at + offset, part)


def _parts(placeholder: Any) -> list[Any]:
    given = {a.name: helper.get_attribute_value(a) for a in placeholder.attribute}
    constants = {
        **{f"at_{n}": np.array([n], "int64") for n in (0, 1, 2, 4)},
        **{
            name: np.array([given[name] if given[name] >= 0 else _NO_LIMIT], "int64")
            for name in ("nms_top_k", "keep_top_k", "background_label")
        },
        **{n: np.array([given[n]], "float32") for n in ("nms_threshold", "score_threshold")},
        "at_last": np.array([-1], "int64"),
        "last": np.array(-1, "int64"),
        "zero": np.array(0, "int64"),
        "one": np.array(1, "int64"),
        "lowest": np.array(np.finfo("float32").min),
        # Coordinates that are not normalised count both end pixels.
        "pixel": np.array(not given["normalized"], "float32"),
    }
    body = onnx.parser.parse_function(f'<domain: "", opset_import: ["": 13]>{_BODY}')
    parts = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
        for name, value in constants.items()
    ]
    parts += body.node
    ends = [*placeholder.input, *placeholder.output]
    outer = dict(zip([*body.input, *body.output], ends, strict=True))
    for part in parts:
        for names in (part.input, part.output):
            names[:] = [outer.get(name, f"{placeholder.output[0]}/nms/{name}") for name in names]
    return parts
