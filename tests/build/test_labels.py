"""Labels files and top classes. Each model passes its scores through."""

import json

import numpy as np
import pytest

from tests.support.cli import build
from tests.support.data_zoo import assert_refused, identity, model, record, tensor_bytes, write

NAMES = ["dog", "crème brûlée", "tabby, tabby cat"]
LINES = "\n".join(NAMES)
SCORES = np.array([[0.125, 0.25, 0.5]], np.float32)
BY_INDEX = {index: NAMES[index] for index in (2, 0, 1)}
FORMS = {
    "lines.txt": LINES,
    "windows.txt": "\ufeff" + LINES.replace("\n", " \r\n") + "\r\n\r\n",
    "latin.txt": LINES.encode("cp1252"),
    "powershell.txt": LINES.encode("utf-16"),
    "heading.csv": "Classes\nname;id\n" + "".join(f"{n};{i}\n" for i, n in BY_INDEX.items()),
    "floats.csv": "id;name;note\n" + "".join(f"{i}.0;{n};ok\n" for i, n in BY_INDEX.items()),
    "pandas.csv": ",id,name\n" + "".join(f'{i},{i},"{n}"\n' for i, n in BY_INDEX.items()),
    "old_mac.txt": LINES.replace("\n", "\r"),
    "decomposed.txt": LINES.replace("è", "e\u0300").replace(" ", "\xa0"),
    "colons.txt": "\n\n".join(f"{index}: {name}" for index, name in BY_INDEX.items()),
    "spaces.txt": "\n".join(f"{index} {name}" for index, name in BY_INDEX.items()),
    "in_order.txt": "\n".join(f"{index} {name}" for index, name in enumerate(NAMES)),
    "down.txt": "\n".join(f"{index}: {NAMES[index]}" for index in (2, 1, 0)),
    "table.csv": "\r\n".join(f'"{index}";"{name}";' for index, name in BY_INDEX.items()),
    "column.csv": "\n".join(f'"{name}"' for name in NAMES),
    "list.json": "\ufeff" + json.dumps(NAMES, ensure_ascii=False),
    "list.txt": json.dumps(NAMES, indent=1),
    "map.json": json.dumps(BY_INDEX),
    "config.json": json.dumps({"model_type": "resnet", "id2label": BY_INDEX}),
    "keras.json": json.dumps({index: ["n01", name] for index, name in BY_INDEX.items()}),
    "inverse.json": json.dumps({name: index for index, name in BY_INDEX.items()}),
    "python.txt": repr(BY_INDEX),
}
LITERAL = {
    "stars": ["1 star", "2 stars", "3 stars"],
    "best_first": ["2 stars", "1 star", "0 stars"],
    "doses": ["2 mg", "0 mg", "1 mg"],
    "levels": ["50 high", "0 none", "10 low"],
    "times": ["0:30", "5:00", "10:00"],
    "tokens": ["[PAD]", "a,b", "[UNK]"],
    "digits": ["0", "1", "2"],
    "separators": ["a\u2028b", "c\x85d", "e"],
}
BAD_FILES = {
    "blank.txt": ("dog\n\ncat\nfox", "invalid-labels", "line 2 is blank"),
    "blank_first.txt": ("\ndog\ncat", "invalid-labels", "line 1 is blank"),
    "half.txt": ("classes\n0 dog\n1 cat", "invalid-labels", "two ways"),
    "two_ways.txt": ("2 good\n1 fair\n0 poor", "invalid-labels", "two ways"),
    "two_names.csv": ("0,a,x\n1,b,y\n2,c,z", "invalid-labels", "a table needs"),
    "binary.txt": (bytes(range(256)), "invalid-labels", "not text"),
    "cut.txt": ('["a",\n"b",\n"c"', "invalid-labels", "JSON"),
    "twice.json": ('{"0": "a", "1": "b", "1": "x", "2": "c"}', "invalid-labels", "twice"),
    "numbers.json": ('{"0": 1, "1": 2, "2": 0}', "invalid-labels", "either side"),
    "other.json": ('{"model_type": "resnet"}', "invalid-labels", "model_type"),
    "deep.json": ("[" * 100_000, "invalid-labels", "JSON"),
    "empty.txt": ("", "empty-file", "empty.txt"),
    "vast.txt": ("a\n" * (2**23 + 1), "too-large", "16,777,216"),
    "from_one.txt": ("1: a\n2: b\n3: c", "labels-mismatch", "class 0"),
    "background.txt": (f"background\n{LINES}", "labels-mismatch", "4 labels"),
}
TWO = "(float[1,3] x) => (float[1,3] y, float[1,3] z) { y = Identity(x) z = Neg(x) }"
MET = {"index": "2", "label": '"tabby, tabby cat"', "synonym": '"tabby cat"'}
BAD_RULES = {
    "second": ('top_class = "crème brûlée"', "wrong-top-class", '"tabby, tabby cat" (class 2'),
    "last": ("top_class = 0", "wrong-top-class", '"dog"'),
    "misspelt": ('top_class = "taby"', "labels-mismatch", 'Did you mean "tabby"'),
    "no_output": ('labels_output = "yy"', "labels-mismatch", 'Did you mean "y"'),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("labels")
    zoo, rules = root / "zoo", []

    def add(name, text=LINES, keys="", scores=SCORES):
        identity(zoo / name, f"float{list(scores.shape)}")
        write(zoo / name / "set/input_0.pb", tensor_bytes(scores))
        write(root / "labels" / name, text)
        rules.append(f'[[model]]\nmatch = "{name}"\nlabels = "../labels/{name}"\n{keys}\n')

    for name, text in FORMS.items():
        add(name, text)
    for name, labels in LITERAL.items():
        add(name, "\n".join(labels))
    for name, (text, *_) in BAD_FILES.items():
        add(name, text)
    for name, value in MET.items():
        add(name, keys=f"top_class = {value}")
    for name, (keys, *_) in BAD_RULES.items():
        add(name, keys=keys)
    add("seven", "\n".join("abcdefg"), scores=np.arange(14, dtype="f4").reshape(2, 7, 1, 1))
    add("masked", scores=np.array([1, -np.inf, 2], "f4"))
    add("nan", scores=np.array([1, np.nan, 2], "f4"))
    add("per_token", scores=np.ones((1, 2, 3), "f4"))
    for name, keys in {"unchosen": "", "chosen": 'labels_output = "z"'}.items():
        add(name, keys=keys)
        model(zoo / name, TWO)
    write(zoo / "fixturegen.toml", "".join(rules))
    return build(zoo, root / "out", expect=1), root / "out"


def ranking(built, name):
    classes = record(built[1] / name / "set")["top_classes"]
    return [(top["index"], top["label"], top["score"]) for top in classes]


@pytest.mark.parametrize("name", [*FORMS, *MET, *LITERAL])
def test_each_class_gets_its_label(built, name):
    labels = LITERAL.get(name, NAMES)
    assert ranking(built, name) == [
        (2, labels[2], 0.5),
        (1, labels[1], 0.25),
        (0, labels[0], 0.125),
    ]


@pytest.mark.parametrize("name", BAD_FILES | BAD_RULES)
def test_refused(built, name):
    assert_refused(*built, name, *(BAD_FILES | BAD_RULES)[name][1:])


def test_the_best_five_of_the_first_item_are_kept(built):
    assert ranking(built, "seven") == [(n, "abcdefg"[n], n) for n in (6, 5, 4, 3, 2)]


def test_scores_that_are_not_finite(built):
    assert [index for index, *_ in ranking(built, "masked")] == [2, 0]
    assert_refused(*built, "nan", "no-top-class", '"y"')


def test_the_output_is_not_guessed(built):
    assert_refused(*built, "unchosen", "labels-mismatch", "labels_output", '"y"', '"z"')
    assert_refused(*built, "per_token", "labels-mismatch", "float32[1,2,3]")
    assert ranking(built, "chosen")[0] == (0, "dog", -0.125)


def test_the_summary_names_the_top_class(built):
    assert "3 stars" in built[0].stdout
