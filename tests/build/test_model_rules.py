"""The [[model]] keys that choose a model's file, its providers and its operator library."""

import pytest

from tests.support.cli import build
from tests.support.data_zoo import X, assert_refused, assert_stored, data_set, model, write

ABS = "(float[n,3] x) => (float[n,3] y) { y = Abs(x) }"
RULES = {
    "chosen": 'file = "b.onnx"',
    "misspelt": 'file = "bb.onnx"',
    "cpu": 'providers = ["CPUExecutionProvider"]',
    "absent": 'providers = ["CPUExecutionProvder"]',
}
LIBRARY = '[[model]]\nmatch = "net"\nlibrary = "ops.so"\n'


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("rules")
    zoo = root / "zoo"
    for name in ("chosen", "misspelt"):
        data_set(model(model(zoo / name, ABS), file="b.onnx"))
    for name in ("cpu", "absent"):
        data_set(model(zoo / name))
    rules = (f'[[model]]\nmatch = "{name}"\n{key}\n' for name, key in RULES.items())
    write(zoo / "fixturegen.toml", "".join(rules))
    return build(zoo, root / "out", expect=1), root / "out"


def test_file_says_whose_the_data_is(built):
    run, out = built
    assert_stored(out / "chosen/b/test_data_set_0", x=X, y=-X)
    assert run.statuses["chosen/model/synthetic_0"] == "built"
    assert_refused(run, out, "misspelt", "ambiguous-data", 'Did you mean "b.onnx"')


def test_providers(built):
    assert built[0].results["cpu/test_data_set_0"]["verified_by"] == "onnxruntime"
    assert_refused(*built, "absent", "no-provider", 'Did you mean "CPUExecutionProvider"')


@pytest.fixture
def zoo(tmp_path):
    """Its ops.so is no library, so `invalid-library` shows an attempt to load it."""
    data_set(model(tmp_path / "zoo/net"))
    write(tmp_path / "zoo/ops.so", "text")
    return write(tmp_path / "zoo/fixturegen.toml", LIBRARY).parent


@pytest.mark.parametrize("flags", [(), ("--config", "fixturegen.toml")])
def test_a_config_in_the_zoo_may_not_load_a_library(zoo, flags):
    out = zoo.parent / "out"
    run = build(zoo, out, *flags, cwd=zoo, expect=2)
    assert "--allow-library" in run.said and "invalid-library" not in run.said
    assert not list(out.rglob("request.pb"))


def test_the_flag_allows_it(zoo):
    out = zoo.parent / "out"
    run = build(zoo, out, "--allow-library", expect=1)
    assert_refused(run, out, "net", "invalid-library", "ops.so")


def test_a_config_of_your_own_needs_no_flag(zoo):
    out, config = zoo.parent / "out", write(zoo.parent / "mine/rules.toml", LIBRARY)
    write(config.parent / "ops.so", "text")
    run = build(zoo, out, "--config", config, expect=1)
    assert_refused(run, out, "net", "invalid-library", "mine/ops.so")
