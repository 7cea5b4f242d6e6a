"""Saves small Paddle models in the current folder; as .pdmodel if FLAGS_enable_pir_api=0."""

import paddle
from paddle.static import InputSpec

NMS = {
    "score_threshold": 0.3,
    "nms_top_k": 100,
    "keep_top_k": 20,
    "nms_threshold": 0.3,
    "normalized": True,
    "nms_eta": 1.0,
    "background_label": -1,
}
DETECTORS = {
    "all_classes": {},
    "background_0": {"background_label": 0},
    "background_2": {"background_label": 2, "keep_top_k": -1, "nms_top_k": -1},
    "top_5": {"nms_top_k": 5, "score_threshold": -1.0, "background_label": 0},
    "pixels": {"normalized": False, "keep_top_k": 60},
    "adaptive": {"nms_eta": 0.9, "nms_threshold": 0.7},
}


def nms(boxes, scores, settings):
    if paddle.framework.in_dynamic_or_pir_mode():
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, *settings.values())
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    made = [helper.create_variable_for_type_inference(t) for t in ("float32", "int32", "int32")]
    outputs = dict(zip(("Out", "Index", "NmsRoisNum"), made, strict=True))
    inputs = {"BBoxes": boxes, "Scores": scores}
    helper.append_op(type="multiclass_nms3", inputs=inputs, attrs=settings, outputs=outputs)
    return made


def save(name, inputs, forward):
    paddle.seed(0)
    program, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(program, startup):
        feeds = [paddle.static.data(spec.name, spec.shape) for spec in inputs]
        outputs = list(forward(*feeds))
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    paddle.static.save_inference_model(f"{name}/model", feeds, outputs, executor, program=program)


def cnn(image):
    nn = paddle.nn
    layers = [nn.Conv2D(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2D(2), nn.Flatten()]
    return [nn.Sequential(*layers, nn.Linear(16, 5), nn.Softmax())(image)]


def detector(image):
    """A convolution proposes 49 boxes for 4 classes."""
    grid = paddle.nn.functional.hardsigmoid(paddle.nn.Conv2D(3, 8, 3, stride=2)(image)).flatten(2)
    corner, size = grid[:, :2].transpose([0, 2, 1]), grid[:, 2:4].transpose([0, 2, 1])
    boxes = paddle.concat([corner, corner + size * 0.3], axis=2)
    rows, _, counts = nms(boxes, grid[:, 4:], NMS | {"background_label": 0})
    return rows, counts


def neck(image):
    """Each of these layers has an attribute that Paddle stores as a double.

    Paddle cuts log_softmax off, and float32 cannot hold the constant.
    """
    nn = paddle.nn
    layers = [nn.GroupNorm(1, 3), nn.LeakyReLU(0.1), nn.Upsample(scale_factor=2.0)]
    x = nn.Sequential(*layers, nn.Pad2D(1, value=1.0), nn.Softplus())(image)
    large = paddle.shape(x).astype("int64") + paddle.full([1], 2**24 + 1, "int64")
    return x, nn.functional.log_softmax(image), large


paddle.enable_static()
IMAGE = [InputSpec([None, 3, 16, 16], name="image")]
PROPOSALS = [InputSpec([None, 40, 4], name="boxes"), InputSpec([None, 4, 40], name="scores")]
if not paddle.framework.in_pir_mode():
    save("legacy_detector", IMAGE, detector)
else:
    save("cnn", IMAGE, cnn)
    save("neck", IMAGE, neck)
    save("detector", IMAGE, detector)
    for name, changes in DETECTORS.items():
        save(name, PROPOSALS, lambda *feeds, changes=changes: nms(*feeds, NMS | changes))
