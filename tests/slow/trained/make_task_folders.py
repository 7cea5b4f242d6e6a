"""Saves tiny models with the libraries' own calls, and answers stored requests with them.

Usage: make_task_folders.py save TOKENIZER ZOO, or make_task_folders.py answer ZOO OUT
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 160,
    "initializer_range": 0.3,
}
TEMPLATE = "{% for turn in messages %}{{ turn.role }} {{ turn.content }} [SEP] {% endfor %}the"


def save(source, zoo):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, model_max_length=160)
    sizes = SIZES | {"vocab_size": len(tokenizer)}

    def saved(name, kind, **settings):
        kind(kind.config_class(**sizes, **settings)).save_pretrained(zoo / name)
        tokenizer.save_pretrained(zoo / name)
        return str(zoo / name)

    classifier = transformers.BertForSequenceClassification
    saved("rerank", classifier, num_labels=1)
    saved("classify", classifier, num_labels=3, problem_type="multi_label_classification")
    modules = [
        Transformer(saved("embed", transformers.BertModel), max_seq_length=100),
        Pooling(32, ["max", "weightedmean"], include_prompt=False),
        Dense(64, 24),
        Normalize(),
    ]
    settings = {"prompts": {"q": "how do i "}, "default_prompt_name": "q", "truncate_dim": 16}
    SentenceTransformer(modules=modules, **settings).save(str(zoo / "embed"))
    tokenizer.chat_template = TEMPLATE
    saved("chat", transformers.LlamaForCausalLM, eos_token_id=tokenizer.sep_token_id)


def answer(zoo, out):
    embedder, ranker = SentenceTransformer(str(zoo / "embed")), CrossEncoder(str(zoo / "rerank"))
    labeller = transformers.pipeline("text-classification", str(zoo / "classify"), top_k=None)
    writer = transformers.pipeline("text-generation", str(zoo / "chat"), do_sample=False)

    def written(asked):
        words, model = writer.tokenizer, writer.model
        ids = words.apply_chat_template(asked["messages"], return_tensors="pt")["input_ids"]
        made = model.generate(ids, do_sample=False, max_new_tokens=asked["max_tokens"])
        return words.decode(made[0, ids.shape[1] :], skip_special_tokens=True)

    ways = {
        "embed": lambda asked: embedder.encode(asked["input"]).tolist(),
        "rerank": lambda asked: ranker.predict(
            [(asked["query"], text) for text in asked["documents"]],
            activation_fn=torch.nn.Identity(),
        ).tolist(),
        "classify": lambda asked: labeller(asked["inputs"], truncation=True),
        "chat": written,
    }
    files = {file: ways[file.parts[-3]] for file in out.glob("*/*/request.json")}
    print(json.dumps({str(f.parent): way(json.loads(f.read_bytes())) for f, way in files.items()}))


if __name__ == "__main__":
    {"save": save, "answer": answer}[sys.argv[1]](*map(Path, sys.argv[2:]))
