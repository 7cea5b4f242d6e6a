"""What the tests of replay share."""

import pytest

from fixturegen import replay
from fixturegen.core.structs import replace
from fixturegen.store.manifest import encode, read_manifest
from tests.support.cli import build
from tests.support.wrong_servers import Behaviour, X, running, write_model

both = pytest.mark.parametrize("scheme", ["http", "grpc"])
SENT = {
    "http": ["request.pb", "request.json", "v2/request.json", "v2/request.bin"],
    "grpc": ["request.pb", "v2/request.pb"],
}
FAULTS = {"missing-input", "wrong-type", "wrong-shape", "short-data", "unknown-output"}
SECRET = "s3cr3t-t0ken-value"


def built(factory, *flags, models=("pair",), x=X):
    root = factory.mktemp("replay")
    for name in models:
        write_model(root / "zoo" / name, x)
    build(root / "zoo", root / "o ut", "--format", "ort", "--format", "v2", *flags)
    return root / "o ut"


def against(scheme, tree, behaviour=None, **options):
    """Without the round under load, unless `concurrency` is given."""
    with running(scheme, behaviour or Behaviour()) as url:
        return replay(tree, url, **{"concurrency": 1} | options)


def codes(report):
    return [outcome.code for outcome in report.results]


def rules(tmp_path, text):
    (tmp_path / "rules.toml").write_text(text)
    return tmp_path / "rules.toml"


XFAIL = '[[xfail]]\nmatch = "**"\nduring = "replay"\nreason = "known"\n'


def amend(folder, **cases):
    """Give a built model's cases these fields of the manifest."""
    manifest = read_manifest(str(folder / "manifest.json"))
    for case, fields in cases.items():
        manifest.cases[case] = replace(manifest.cases[case], **fields)
    (folder / "manifest.json").write_bytes(encode(manifest))
