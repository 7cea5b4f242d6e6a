"""Exports distilgpt2 with a KV cache, named as Optimum names it. Arguments: SITE_PACKAGES MODEL."""

import sys

import torch

sys.path.append(sys.argv[1])  # transformers lives in another environment than torch
from transformers import AutoModelForCausalLM

LAYERS, PARTS = range(6), ("key", "value")


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        name = "distilbert/distilgpt2"
        self.model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")

    def forward(self, ids, mask, positions, *past):
        pairs = tuple(zip(past[::2], past[1::2], strict=True))
        result = self.model(ids, past_key_values=pairs, attention_mask=mask, position_ids=positions)
        return result.logits, *(tensor for pair in result.past_key_values for tensor in pair)


def cache(prefix, length):
    return {f"{prefix}.{i}.{part}": {0: "batch_size", 2: length} for i in LAYERS for part in PARTS}


tokens = {0: "batch_size", 1: "sequence_length"}
inputs = {
    "input_ids": tokens,
    "attention_mask": {0: "batch_size", 1: "past_sequence_length + 1"},
    "position_ids": tokens,
} | cache("past_key_values", "past_sequence_length")
outputs = {"logits": tokens} | cache("present", "past_sequence_length + 1")
example = [torch.ones(2, length, dtype=torch.int64) for length in (5, 9, 5)]
example += [torch.zeros(2, 12, 4, 64) for _ in range(12)]
torch.onnx.export(
    Decoder().eval(),
    tuple(example),
    sys.argv[2],
    input_names=list(inputs),
    output_names=list(outputs),
    dynamic_axes=inputs | outputs,
    opset_version=17,
    dynamo=False,
)
