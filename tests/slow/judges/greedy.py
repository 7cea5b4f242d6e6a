"""Prints distilgpt2's greedy tokens for each prompt. Arguments: SITE_PACKAGES COUNT PROMPT..."""

import json
import sys

sys.path.append(sys.argv[1])  # transformers lives in another environment than torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME, count = "distilbert/distilgpt2", int(sys.argv[2])
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME)
prompts = [tokenizer(prompt, return_tensors="pt") for prompt in sys.argv[3:]]
decoded = [model.generate(**prompt, max_new_tokens=count, do_sample=False) for prompt in prompts]
print(json.dumps([tokens[0, -count:].tolist() for tokens in decoded]))
