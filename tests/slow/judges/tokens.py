"""Saves what transformers' tokenizer makes of a file's lines. Arguments: FOLDER TEXT NPZ."""

import sys
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

folder, text, result = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(folder)
lines = Path(text).read_text("utf-8").splitlines()
np.savez(result, **tokenizer(lines, padding=True, truncation=True, return_tensors="np"))
