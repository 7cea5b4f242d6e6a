"""What counts as the right answer: each precision, ties, overflows and random outputs."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from benchmarks.strength_server import serving
from fixturegen import replay
from tests.support.cli import build
from tests.support.suites import records_of

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> g '
RANDOM = np.random.default_rng(0)
W = RANDOM.normal(size=(8, 8)).astype("f4")
WIDE = (RANDOM.normal(size=(256, 500)) * 100).astype("f4")
LAYERS = "".join(f"m{n} = MatMul(t{n}, w) t{n + 1} = Tanh(m{n}) " for n in range(6))
MODELS = {
    "deep": f"(float[n,8] t0) => (float[n,8] t6) {{ {LAYERS} }}",
    "wide": "(float[n,256] x) => (float[n,500] y) { y = MatMul(x, wide) }",
    "tiny": """(float[n,3] x) => (float[n,3] y) <float k = {2e-6}> { s = Sigmoid(x)
        y = Mul(s, k) }""",
    "best": "(float[n,3] x) => (int64[n] y) { y = ArgMax<axis=1, keepdims=0>(x) }",
    "stump": """(float[n,1] x) => (float[n,1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1,
        nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0],
        nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[1.0,0.0,0.0],
        nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], target_treeids=[0,0],
        target_nodeids=[1,2], target_ids=[0,0], target_weights=[10.0,20.0]>(x) }""",
    "energy": """(float[n,3,4,4] x) => (float[n,3] y) <int64[2] sides = {2, 3}> { s = Mul(x, x)
        e = ReduceSum<keepdims=0>(s, sides) y = Sqrt(e) }""",
    "noisy": """(float[n,400] x) => (float[n,400] y) { r = RandomNormalLike(x) t = Tanh(x)
        y = Add(r, t) }""",
    "phase": """(float[1,400] x) => (float[1,400] y) <float k = {1e6}> { p = Mul(x, k)
        y = Sin(p) }""",
    "centred": """(float[n,3] x) => (float[n,3] y) <int64[1] rows = {0}> { m = ReduceMean(x, rows)
        y = Sub(x, m) }""",
    "single": "(float[n,2,2] x) => (float[n,4] y) <int64[2] s = {1, 4}> { y = Reshape(x, s) }",
}
# In each, float16 rounds the first row onto a tie.
RECORDED = {"best": [[1, 1.0002, 0], [0, 1, 2]], "stump": [[1.0002], [3]]}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("precision")
    for name, text in MODELS.items():
        model = parser.parse_model(HEADER + text)
        used = {name for node in model.graph.node for name in node.input}
        weights = {"w": W, "wide": WIDE}.items()
        model.graph.initializer.extend(
            numpy_helper.from_array(v, n) for n, v in weights if n in used
        )
        (root / "zoo" / name).mkdir(parents=True)
        onnx.save(model, root / "zoo" / name / "model.onnx")
    for name, rows in RECORDED.items():
        np.savez(root / "zoo" / name / "test_data_0.npz", x=np.float32(rows))
    return root / "out", build(root / "zoo", root / "out", "--format", "v2", defaults=True)


@pytest.fixture
def passes(built, tmp_path):
    def judge(model, answer, precision=None):
        def run(feed):
            with np.errstate(over="ignore"):
                found = np.asarray(answer(*feed.values()))
            found = found.astype("f4") if found.dtype.kind == "f" else found
            return {"t6" if model == "deep" else "y": found}

        config = tmp_path / "rules.toml"
        config.write_text(f'[[tolerance]]\nmatch = "**"\nprecision = "{precision or "float16"}"')
        with serving(run) as url:
            options = {"config": config} if precision else {}
            return replay(built[0], url, only=[model], concurrency=1, **options).ok

    return judge


def deep(x, rounded):
    for _ in range(6):
        x = np.tanh(rounded(rounded(x) @ rounded(W)))
    return x


def half(x):
    return x.astype("f2").astype("f4")


def int8(x):
    step = np.abs(x).max() / 127
    return np.rint(x / step) * step


def test_each_precision_passes_its_own_arithmetic_and_no_coarser(passes):
    assert passes("deep", lambda x: deep(x, np.float64), "float32")
    assert passes("deep", lambda x: deep(x, half))
    assert not passes("deep", lambda x: deep(x, half), "float32")
    assert not passes("deep", lambda x: deep(x, half) * 1.02)
    assert passes("wide", lambda x: x.astype(float) @ WIDE, "float32")
    assert not passes("wide", lambda x: int8(x) @ int8(WIDE))
    assert passes("wide", lambda x: int8(x) @ int8(WIDE), "int8")
    assert not passes("wide", lambda x: x @ WIDE * 1.1, "int8")


def test_tiny_outputs_count(passes):
    assert passes("tiny", lambda x: 2e-6 / (1 + np.exp(-x.astype(float))))
    assert not passes("tiny", lambda x: 0 * x)


def test_a_tie_may_fall_either_way_and_frees_nothing_else(passes):
    def stump(x, other=10.0):
        return np.where(x == np.float32(1.0002), other, np.where(x <= 1, 10.0, 20.0))

    assert passes("best", lambda x: half(x).argmax(1))
    assert not passes("best", lambda x: half(x).argmax(1), "float32")
    assert not passes("best", lambda x: np.where(x[:, 1] == np.float32(1.0002), 2, x.argmax(1)))
    assert passes("stump", stump)
    assert not passes("stump", lambda x: stump(x, 15.0))


def test_an_overflow_on_bright_pixels_fails(built, passes):
    assert records_of(built[0] / "energy").keys() >= {"bright_pixels", "large_values"}
    assert passes("energy", lambda x: half(np.sqrt((half(x) ** 2).sum((2, 3)))))
    assert not passes("energy", lambda x: np.sqrt(half((half(x) ** 2).sum((2, 3)))))


def test_random_and_chaotic_outputs_are_held_to_their_statistics(passes):
    def noise(x):
        return RANDOM.normal(size=x.shape)

    assert all(passes("noisy", lambda x: np.tanh(x) + noise(x)) for _ in range(3))
    for wrong in (lambda x: 0 * x, np.tanh, lambda x: 3 * noise(x), lambda x: noise(x) * np.nan):
        assert not passes("noisy", wrong)
    assert passes("phase", lambda x: np.sin(x.astype(float) * 1e6))
    assert not passes("phase", lambda x: 0 * x)


def test_the_manifest_says_which_rows_can_be_batched(built):
    axes = records_of(built[0] / "deep")["other_values"]["batch_axes"]
    assert axes == {"inputs": {"t0": 0}, "outputs": {"t6": 0}}
    for name in ("centred", "noisy", "single"):
        assert not any("batch_axes" in case for case in records_of(built[0] / name).values())
    warned = {n.partition("/")[0] for n, r in built[1].results.items() if "fixed-batch" in str(r)}
    assert warned == {"single"}
