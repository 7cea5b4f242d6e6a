"""Saves what each model's tokenizer makes of a file's lines. Arguments: ZOO TEXT."""

import sys
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

zoo, text = map(Path, sys.argv[1:])
lines = text.read_text("utf-8").splitlines()
for file in zoo.glob("*/tokenizer.json"):
    tokenizer = AutoTokenizer.from_pretrained(file.parent)
    arrays = tokenizer(lines, padding=True, truncation=True, return_tensors="np")
    np.savez(zoo.parent / f"{file.parent.name}.npz", **arrays)
