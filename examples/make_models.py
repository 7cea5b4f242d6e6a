"""Writes the example models: python examples/make_models.py [FOLDER]"""

import json
import string
import sys
from pathlib import Path

import numpy as np
import onnx

# The chance that a customer leaves. A missing number is replaced by a typical one.
CHURN = """
churn (string[batch] plan, float[batch,2] usage) => (float[batch,1] leaves)
<float[2,1] usage_weights = {-0.125, 0.03125}, float[3,1] plan_weights = {0.5, -0.5, -1}>
{
    known = ai.onnx.ml.Imputer
        <imputed_value_floats = [12.0, 50.0], replaced_value_float: float = nan> (usage)
    plans = ai.onnx.ml.OneHotEncoder <cats_strings = ["basic", "family", "premium"]> (plan)
    by_usage = MatMul(known, usage_weights)
    odds = Gemm(plans, plan_weights, by_usage)
    leaves = Sigmoid(odds)
}
"""
# Spells on through the alphabet, where token 0 is "a". Its state counts the letters so far, and
# the more there were, the further it jumps: a, b, d, g.
SPELLER = """
speller (int64[batch,1] tokens, float[batch,1] state)
    => (float[batch,26] logits, float[batch,1] state_out)
<float one = {1}>
{
    state_out = Add(state, one)
    letter = Cast <to = 1> (tokens)
    aim = Add(letter, state_out)
    miss = Sub(letters, aim)
    distance = Abs(miss)
    logits = Neg(distance)
}
"""
# One layer of attention. It is not trained, so its vectors tell texts apart and mean nothing.
EMBEDDER = """
embedder (int64[batch,tokens] input_ids, int64[batch,tokens] attention_mask)
    => (float[batch,tokens,16] last_hidden_state)
<int64[1] zero = {0}, int64[1] one = {1}, float unseen = {-10000}, float whole = {1}>
{
    length = Shape <start = 1> (input_ids)
    places = Slice(place_table, zero, length)
    words = Gather(word_table, input_ids)
    states = Add(words, places)
    queries = MatMul(states, query_weights)
    keys = Transpose <perm = [0, 2, 1]> (states)
    scores = MatMul(queries, keys)
    real = Cast <to = 1> (attention_mask)
    padding = Sub(whole, real)
    penalty = Mul(padding, unseen)
    penalties = Unsqueeze(penalty, one)
    masked = Add(scores, penalties)
    attention = Softmax(masked)
    context = MatMul(attention, states)
    mixed = Add(states, context)
    projected = MatMul(mixed, output_weights)
    last_hidden_state = Tanh(projected)
}
"""
OPSETS = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>'
WIDTH, POSITIONS, MAX_TOKENS = 16, 128, 96
SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
WORDS = """
about all an and are at bad be but by do due film first for friday from good has have how in invoice
is it its last long meeting my never new not of office on or our please room that the then there
this to train until us was way we what will with without you
"""
ENDINGS = "al an ar at ed en er es ful ing ion it le ly ment on or ou re st th"


def tokenizer_of(vocabulary: list[str]) -> dict[str, object]:
    ids = {token: number for number, token in enumerate(vocabulary)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    steps = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[token], "content": token, "special": True, **flags}
            for token in SPECIAL_TOKENS
        ],
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **steps},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", ids["[CLS]"]],
            "sep": ["[SEP]", ids["[SEP]"]],
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }


def write_embedder(folder: Path) -> None:
    """As sentence-transformers lays a model out, with the ONNX graph for its weights."""
    letters = [*string.ascii_lowercase, *string.digits, *map(chr, range(0x430, 0x450))]
    pieces = [f"##{piece}" for piece in (*letters, *ENDINGS.split())]
    vocabulary = [*SPECIAL_TOKENS, *string.punctuation, *letters, *WORDS.split(), *pieces]
    model, random = onnx.parser.parse_model(OPSETS + EMBEDDER), np.random.RandomState(0)
    for name, rows, scale in (
        ("word_table", len(vocabulary), 1.0),
        ("place_table", POSITIONS, 0.25),
        ("query_weights", WIDTH, 0.25),
        ("output_weights", WIDTH, 0.5),
    ):
        weights = random.uniform(-scale, scale, (rows, WIDTH)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    files = {
        "config.json": {
            "architectures": ["BertModel"],
            "model_type": "bert",
            "hidden_size": WIDTH,
            "max_position_embeddings": POSITIONS,
            "vocab_size": len(vocabulary),
        },
        "tokenizer.json": tokenizer_of(vocabulary),
        "tokenizer_config.json": {"tokenizer_class": "BertTokenizer", "do_lower_case": True},
        "sentence_bert_config.json": {"max_seq_length": MAX_TOKENS},
        "modules.json": [
            {
                "idx": at,
                "name": str(at),
                "path": path,
                "type": f"sentence_transformers.models.{kind}",
            }
            for at, (kind, path) in enumerate(modules.items())
        ],
        "1_Pooling/config.json": {
            "word_embedding_dimension": WIDTH,
            "pooling_mode_mean_tokens": True,
        },
    }
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for name, document in files.items():
        (folder / name).write_bytes(json.dumps(document, indent=1).encode() + b"\n")


def main(examples: Path) -> None:
    write_embedder(examples / "embedder")
    zoo = examples / "own_data"
    churn, speller = (onnx.parser.parse_model(OPSETS + graph) for graph in (CHURN, SPELLER))
    letters = onnx.numpy_helper.from_array(np.arange(26, dtype=np.float32), "letters")
    speller.graph.initializer.append(letters)
    for model in (churn, speller):
        (zoo / model.graph.name).mkdir(parents=True, exist_ok=True)
        onnx.save(model, zoo / model.graph.name / "model.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
