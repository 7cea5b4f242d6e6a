"""Text, logged arrays, pictures, recordings and `prepare` functions as `data`."""

import io
import json

import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.support.cli import fixturegen, tree
from tests.support.data_zoo import assert_refused, record, stored, write
from tests.support.own_data import DataZoo, echo

WORDS = ["<s>", "</s>", "[PAD]", "[UNK]", "a", "b", "c"]
LINES = "\ufeffa b c\r\n\r\n \r\nb \r\n"
TOKEN = "hf_" + "Qw3rTy8UiOp1AsDf5GhJk7LzXc2VbNm4Ab"
BERT = echo(
    **dict.fromkeys(["input_ids", "attention_mask", "token_type_ids", "position_ids"], "int64[n,t]")
)
FOUR_PLACES = """(int64[n,t] input_ids) => (int64[n,t] y)
<int64[1,4] places = {0,1,2,3}, int64[2] zero = {0,0}>
{ size = Shape(input_ids) used = Slice(places, zero, size) y = Add(input_ids, used) }"""
X = np.arange(6.0).reshape(3, 2)
LOGGED = echo(x="float[n,2]", k="int32", w="float[3]")
RED, BLUE = (255, 0, 0), (0, 0, 255)
PICTURES = echo(x="float[n,3,2,2]")
WEIGHTS_FIRST = """(float[2,3,1,1] w, float[n,3,2,2] x) => (float[n,2,2,2] y)
<float[2,3,1,1] w = {1,2,3,4,5,6}> { y = Conv(x, w) }"""
PCM = np.arange(-5, 5, dtype="i2") * 1000
WAVE = echo(x="float[n,t]", sr="int64", lengths="int64[n]")
CLIP = '{"image_processor_type": "CLIPImageProcessor"}'
WHISPER = '{"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": 16000}'
SCRIPT = """
import numpy as np
def cases(path):
    print("reading")
    buffer = np.zeros((1, 2))
    for line in open(path):
        buffer[:] = float(line)
        yield {"x": buffer}
def one(path): return {"x": [[1, 2.5]], "note": None}
def nothing(path): pass
"""


def tokenizer(words=WORDS):
    """Of whole words, between <s> and </s>."""
    start, end = ({"SpecialToken": {"id": words[n], "type_id": n}} for n in (0, 1))
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    special = {words[n]: {"id": words[n], "ids": [n], "tokens": [words[n]]} for n in (0, 1)}
    template = {"single": [start, first, end], "pair": [first, second], "special_tokens": special}
    vocabulary = {word: n for n, word in enumerate(words)}
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "Whitespace"},
            "post_processor": {"type": "TemplateProcessing"} | template,
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
        }
    )


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def png(colour, size=(4, 4)):
    return saved(Image.new("RGB", size, colour).save, "PNG")


def sound(samples=PCM, rate=8000, kind="WAV"):
    return saved(soundfile.write, samples, rate, format=kind)


def tone(rate):
    return np.sin(np.arange(rate // 4) * 2 * np.pi * 440 / rate) / 2


def add_texts(zoo):
    files = {"lines.txt": LINES, "tokenizer.json": tokenizer()}
    zoo.add("strings", echo(text="string[n,1]"), {"lines.txt": LINES})
    zoo.add("bert", BERT, files)
    settings = json.dumps({"model_max_length": 4, "padding_side": "left", "pad_token": "</s>"})
    zoo.add("settings", BERT, files | {"tokenizer_config.json": settings.encode("utf-16")})
    early = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    cutting = json.dumps(json.loads(tokenizer()) | {"truncation": early})
    zoo.add("uncut", BERT, files | {"tokenizer.json": cutting})
    lower = {"tokenizer_config.json": '{"tokenizer_class": "BertTokenizer"}'}
    vocabulary = {"vocab.txt": "[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\na\r\n"}
    zoo.add("lowered", BERT, {"lines.txt": "A"} | lower | vocabulary)
    zoo.add("no_words", BERT, {"lines.txt": "A"} | lower)
    zoo.add("fixed_length", echo(ids="int32[1,4]", mask="float[1,4]"), files)
    zoo.add("unstated_limit", FOUR_PLACES, files)
    zoo.add("elsewhere", BERT, {"lines.txt": LINES}, 'tokenizer = "bert/tokenizer.json"')
    zoo.add("no_tokenizer", BERT, {"lines.txt": LINES})
    zoo.add("bad_tokenizer", BERT, files | {"tokenizer.json": "{}"})
    zoo.add("no_ids", echo(x="float[n,3]"), files)
    zoo.add("float_limit", BERT, files | {"tokenizer_config.json": '{"model_max_length": 4.0}'})
    zoo.add("time_major", echo(input_ids="int64[seq,batch]"), files)
    zoo.add("idle_columns", BERT, files, 'columns = { input_ids = "text" }')
    table = {"rows.csv": "text,k\na b,1", "tokenizer.json": tokenizer()}
    keys = 'tokenizer = "idle_tokenizer/tokenizer.json"'
    zoo.add("idle_tokenizer", echo(input_ids="int64[n,t]", k="float[n]"), table, keys)


def add_credentials(zoo):
    lines = {"lines.txt": f"a\nb {TOKEN} c", "tokenizer.json": tokenizer()}
    zoo.add("secret_line", echo(text="string[n]"), lines)
    zoo.add("secret_ids", BERT, lines)
    rows = {"rows.csv": f"a,b,c\nx,y,z\nx,{TOKEN},z"}
    zoo.add("secret_cell", echo(text="string[n,3]"), rows)
    zoo.add("secret_unread", echo(a="string[n]"), rows)
    zoo.add("secret_array", echo(text="string[n]"), {"log.npz": saved(np.savez, text=[TOKEN])})


def add_arrays(zoo):
    rest = {"k": 7, "w": [1, 2, 3]}
    log = saved(np.savez, x=X, **rest, when=np.array([{}], object))
    zoo.add("logged", LOGGED, {"day 1.npz": log}, "batch = 2")
    zoo.add("lossy", LOGGED, {"log.npz": saved(np.savez, x=[[1, 2], [3, 2**24 + 1]], **rest)})
    zoo.add("narrow", LOGGED, {"log.npz": saved(np.savez, x=X, k=2**31, w=[1, 2, 3])})
    zoo.add("one_row", LOGGED, {"log.npz": saved(np.savez, x=X[0], **rest)})
    zoo.add("strangers", LOGGED, {"log.npz": saved(np.savez, y=X)})
    twins = dict.fromkeys(["a/log.npz", "b/log.npz"], saved(np.savez, x=X, **rest))
    zoo.add("twins", LOGGED, twins, data="**/*.npz")
    zoo.add("partial", LOGGED, {"log.npz": saved(np.savez, x=X, k=7, ww=[1, 2, 3])})
    zoo.add("filled", LOGGED, {"log.npz": saved(np.savez, x=X, k=7)}, "inputs.w.fill = 4")
    zoo.add("absent", LOGGED, data="logs/*.npz")
    zoo.add("unnamed", LOGGED, keys="batch = 2")
    for name, text in {"cases": "1\n2\n", "one": "-", "nothing": "-", "cased": "-"}.items():
        files = {"in.dat": text, "prep.py": SCRIPT}
        zoo.add(name, echo(x="float[n,2]"), files, f'prepare = "{name}/prep.py:{name}"')
    zoo.add("raises", echo(x="float[n,2]"), {"in.dat": "x"}, 'prepare = "cases/prep.py:cases"')


def add_pictures(zoo):
    files = {"a.png": png(RED), "b.PNG": png(BLUE), "c.png": png(RED, (3, 5))}
    zoo.add("each", PICTURES, files, data="*.png")
    zoo.add("two", echo(x="float[2,3,2,2]"), files, data="*.png")
    zoo.add(
        "ruled", PICTURES, files, 'inputs.x = { channels = "bgr", scale = 1 }\nbatch = 3', "*.png"
    )
    zoo.add("unequal", echo(x="float[n,3,h,w]"), files, "batch = 3", "*.png")
    zoo.add("weights_first", WEIGHTS_FIRST, files, data="*.png")
    for name, text in {"stray_key": '"mean": 0', "zero_std": '"image_std": [1, 0, 1]'}.items():
        zoo.add(name, PICTURES, files | {"preprocessor_config.json": f'{{"size": 2, {text}}}'})
    for name, kind in {"described": "ViTImageProcessor", "unknown": "NewImageProcessor"}.items():
        settings = json.dumps({"image_processor_type": kind, "size": 2})
        zoo.add(name, PICTURES, files | {"preprocessor_config.json": settings})
    nested = {"image_processor": {"image_processor_type": "ViTImageProcessor", "size": 2}}
    zoo.add("nested", PICTURES, files | {"processor_config.json": json.dumps(nested)})
    zoo.add("by_hand", PICTURES, files | {"preprocessor_config.json": '{"size": 2}'})
    sliver = {"a.png": png(RED, (1, 9000)), "preprocessor_config.json": CLIP}
    zoo.add("sliver", PICTURES, sliver)


def add_sounds(zoo):
    stereo = sound(np.stack([PCM[:6], 3 * PCM[:6]], axis=1), kind="FLAC")
    zoo.add("calls", WAVE, {"a.wav": sound(), "b.flac": stereo}, "batch = 2", "?.*")
    zoo.add("pcm", echo(x="int16[1,1,4]"), {"a.wav": sound()})
    studio, config = {"a.wav": sound(tone(44100), 44100)}, "preprocessor_config.json"
    zoo.add("ruled_rate", WAVE, studio, "inputs.sr.values = 16000")
    zoo.add("stated_rate", WAVE, studio | {config: '{"sampling_rate": 16000}'})
    zoo.add("mp3", WAVE, {"a.mp3": sound(tone(16000), 16000, "MP3")})
    zoo.add("two_rates", echo(x="float[n,t]"), studio | {"b.wav": sound()}, data="*.wav")
    zoo.add(
        "normalised",
        WAVE,
        {"a.wav": sound(), config: '{"do_normalize": true, "sampling_rate": 8000}'},
    )
    zoo.add("whisper", echo(input_features="float[n,80,3000]"), studio | {config: WHISPER})
    zoo.add("features", echo(x="float[n,80,t]"), {"a.wav": sound()})
    zoo.add("noise", WAVE, {"a.wav": "not a recording"})


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    zoo = DataZoo(tmp_path_factory.mktemp("data"))
    for add in (add_texts, add_credentials, add_arrays, add_pictures, add_sounds):
        add(zoo)
    zoo.build("--allow-library", expect=1)
    return zoo


def lists(zoo, case):
    return {k: v.tolist() for k, v in stored(zoo.out / case).items() if not k.endswith("_")}


def test_text(zoo):
    assert lists(zoo, "strings/lines") == {"text": [["a b c"], ["b"]]}
    assert lists(zoo, "lowered/lines")["input_ids"] == [[2, 5, 3]]
    assert lists(zoo, "elsewhere/lines") == lists(zoo, "uncut/lines") == lists(zoo, "bert/lines")
    assert lists(zoo, "bert/lines") == {
        "input_ids": [[0, 4, 5, 6, 1], [0, 5, 1, 2, 2]],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]],
        "token_type_ids": [[0, 0, 0, 0, 1], [0, 0, 1, 0, 0]],
        "position_ids": [[0, 1, 2, 3, 4]] * 2,
    }
    provenance = record(zoo.out / "bert/lines")["provenance"]
    assert provenance == ["lines.txt line 1: a b c", "lines.txt line 4: b"]


def test_text_is_cut_to_the_limit_of_the_model(zoo):
    for case in ("settings/lines", "unstated_limit/lines", "fixed_length/lines_0"):
        assert "cut to 4 tokens" in zoo.warnings(case) and "line 1" in zoo.warnings(case)
    assert not zoo.warnings("bert/lines") and not zoo.warnings("fixed_length/lines_1")
    assert lists(zoo, "settings/lines")["input_ids"] == [[0, 4, 5, 1], [1, 0, 5, 1]]
    assert lists(zoo, "settings/lines")["position_ids"] == [[0, 1, 2, 3], [0, 0, 1, 2]]
    assert lists(zoo, "unstated_limit/lines")["input_ids"] == [[0, 4, 5, 1], [0, 5, 1, 2]]
    assert lists(zoo, "float_limit/lines")["input_ids"] == [[0, 4, 5, 1], [0, 5, 1, 2]]
    assert lists(zoo, "fixed_length/lines_0") == {"ids": [[0, 4, 5, 1]], "mask": [[1, 1, 1, 1]]}
    assert lists(zoo, "fixed_length/lines_1") == {"ids": [[0, 5, 1, 2]], "mask": [[1, 1, 1, 0]]}


def test_logged_arrays(zoo):
    assert lists(zoo, "logged/day 1_0") == {"x": [[0, 1], [2, 3]], "k": 7, "w": [1, 2, 3]}
    assert lists(zoo, "logged/day 1_1") == {"x": [[4, 5]], "k": 7, "w": [1, 2, 3]}
    assert '"when"' in zoo.warnings("logged/day 1_0")
    assert lists(zoo, "filled/log")["w"] == [4, 4, 4]
    assert zoo.cases("twins") == ["a_log", "b_log"]


def test_prepare(zoo):
    assert [lists(zoo, f"cases/in_{n}")["x"] for n in (0, 1)] == [[[1, 1]], [[2, 2]]]
    assert lists(zoo, "one/in") == {"x": [[1, 2.5]]} and '"note"' in zoo.warnings("one/in")
    assert not list(zoo.zoo.rglob("__pycache__"))
    refused = fixturegen("build", zoo.zoo, zoo.out.with_name("untrusted"), expect=2)
    assert "--allow-library" in refused.said


def test_pictures(zoo):
    def colours(case):
        return stored(zoo.out / case)["x"][:, :, 0, 0].tolist()

    assert zoo.cases("each") == ["a", "b", "c"] and colours("each/b") == [[0, 0, 1]]
    assert zoo.cases("weights_first") == ["a", "b", "c"]
    assert zoo.cases("two") == ["a", "c"] and colours("two/a") == [[1, 0, 0], [0, 0, 1]]
    assert colours("ruled/a") == [list(BLUE), list(RED), list(BLUE)]
    assert record(zoo.out / "ruled/a")["provenance"] == ["a.png", "b.PNG", "c.png"]
    assert colours("described/a") == colours("nested/a") == colours("by_hand/a") == [[1, -1, -1]]


def test_recordings(zoo):
    waves = [(PCM / 2**15).tolist(), [*(PCM[:6] / 2**14), 0, 0, 0, 0]]
    assert lists(zoo, "calls/a") == {"x": waves, "sr": 8000, "lengths": [10, 6]}
    assert lists(zoo, "pcm/a") == {"x": [[PCM[:4].tolist()]]}
    assert "the rest is left out" in zoo.warnings("pcm/a")


def test_a_recording_gets_the_rate_of_the_model(zoo):
    for name, error in {"ruled_rate": 1e-3, "stated_rate": 1e-3, "mp3": 0.05}.items():
        arrays = stored(zoo.out / name / "a")
        assert arrays["sr"] == 16000 and arrays["x"].shape == (1, 4000)
        np.testing.assert_allclose(arrays["x"][0, 500:-500], tone(16000)[500:-500], atol=error)
    for case in ("two_rates/a", "two_rates/b"):
        assert_refused(zoo.run, zoo.out, case, "data-mismatch", "44100 Hz", "8000 Hz")


def test_a_recording_is_prepared_as_the_folder_says(zoo):
    normal = stored(zoo.out / "normalised/a")["x"][0]
    np.testing.assert_allclose(normal, (PCM - PCM.mean()) / PCM.std(), rtol=1e-4)
    bands = stored(zoo.out / "whisper/a")["input_features"][0, :, 10]
    assert bands.argmax() == 11  # they lie 37.2 Hz apart, so this one is at 447 Hz


REFUSED = {
    "no_tokenizer": ("data-mismatch", "tokenizer.json"),
    "bad_tokenizer": ("invalid-data", "tokenizer.json"),
    "no_ids": ("data-mismatch", "float32[n,3]"),
    "no_words": ("data-mismatch", "tokenizer.json"),
    "time_major": ("data-mismatch", "rows first", "int64[seq,batch]"),
    "stray_key": ("invalid-data", "image_processor_type"),
    "zero_std": ("data-mismatch", "`image_std`"),
    "lossy": ("data-mismatch", "[1, 1]", "16777217"),
    "narrow": ("data-mismatch", "int32 cannot hold"),
    "one_row": ("data-mismatch", "batch axis"),
    "strangers": ("data-mismatch", '"y"', '"x"'),
    "partial": ("data-mismatch", '"ww"', 'no array for input "w"'),
    "absent": ("no-data", "logs/*.npz"),
    "nothing": ("prepare-failed", "NoneType"),
    "cased": ("prepare-failed", 'Did you mean "cases"'),
    "raises": ("prepare-failed", "prep.py line 7", "ValueError", "in.dat"),
    "unequal": ("data-mismatch", "c.png", "share a batch"),
    "unknown": ("invalid-data", "preprocessor_config.json"),
    "sliver": ("too-large", "a.png", "pixels"),
    "features": ("data-mismatch", "prepare"),
    "noise": ("invalid-data", "a.wav"),
    "secret_line": ("holds-credential", "lines.txt line 2"),
    "secret_ids": ("holds-credential", "lines.txt line 2"),
    "secret_cell": ("holds-credential", "rows.csv line 3"),
    "secret_array": ("holds-credential", "log.npz row 0"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(zoo, name):
    assert_refused(zoo.run, zoo.out, name, *REFUSED[name])


def test_a_credential_is_neither_stored_nor_shown(zoo):
    assert lists(zoo, "secret_unread/rows").keys() == {"a"}
    assert TOKEN[:12] not in zoo.run.said
    stored_bytes = tree(zoo.out).items()
    assert [name for name, data in stored_bytes if data and TOKEN[:12].encode() in data] == []


def test_a_key_that_needs_data_is_not_passed_over(zoo):
    for case in ("unnamed/data", "idle_columns/columns", "idle_tokenizer/tokenizer"):
        assert zoo.run.results[case]["code"] == "no-data"


def test_a_change_rebuilds_its_own_cases_alone(tmp_path):
    zoo = DataZoo(tmp_path)
    files = {"a.txt": "a", "b.txt": "b", "tokenizer.json": tokenizer()}
    zoo.add("text", echo(text="string[n]"), files, data="*.txt")  # which spares the import
    zoo.add(
        "code", echo(x="float[n,2]"), {"in.dat": "1", "p.py": SCRIPT}, 'prepare = "code/p.py:cases"'
    )
    zoo.build("--allow-library")

    def rebuilt_after(file, content):
        write(zoo.zoo / file, content)
        zoo.build("--allow-library", "--check", expect=1)
        statuses = zoo.build("--allow-library").statuses
        return sorted(case for case, status in statuses.items() if status != "unchanged")

    assert rebuilt_after("text/b.txt", "c") == ["text/b"]
    assert rebuilt_after("text/c.txt", "c") == ["text/c"]
    everything = ["text/a", "text/b", "text/c"]
    assert rebuilt_after("text/tokenizer.json", tokenizer([*WORDS[:4], *"cba"])) == everything
    assert rebuilt_after("text/tokenizer_config.json", '{"padding_side": "left"}') == everything
    assert rebuilt_after("code/p.py", SCRIPT.replace("= float", "= -float")) == ["code/in"]
    assert lists(zoo, "code/in") == {"x": [[-1, -1]]}
    zoo.build("--allow-library", "--check")


LIBRARIES = {"txt": "transformers", "parquet": "tables", "xlsx": "tables", "wav": "audio"}


def test_only_a_file_that_needs_a_library_imports_it_and_names_its_extra(tmp_path):
    zoo = DataZoo(tmp_path)
    zoo.add("table", PICTURES, {"a.jsonl": json.dumps({"x": [0] * 12})})
    zoo.add("picture", PICTURES, {"a.png": png(RED)})
    zoo.add("strings", echo(text="string[n]"), {"a.txt": "a", "b.csv": "text\nb"}, data="?.*")
    for library in ("chardet", "transformers", "pyarrow", "python_calamine", "soundfile", "soxr"):
        mark = f"open({str(tmp_path / 'imported')!r}, 'a').close()\nraise ImportError"
        hidden = {"PYTHONPATH": str(write(tmp_path / f"hidden/{library}.py", mark).parent)}
    zoo.build(env=hidden)
    assert not (tmp_path / "imported").exists()

    for suffix in LIBRARIES:
        files = {f"a.{suffix}": "a", "tokenizer.json": "{}"}
        zoo.add(suffix, echo(ids="int64[n,t]", x="float[n,t]"), files)
    run = zoo.build(env=hidden, expect=1)
    assert (tmp_path / "imported").exists()
    for suffix, extra in LIBRARIES.items():
        assert_refused(run, zoo.out, suffix, "missing-extra", f'".[{extra}]"')
