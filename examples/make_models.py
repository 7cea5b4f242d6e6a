"""Writes the models of the example zoo: python examples/make_models.py [FOLDER]"""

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


def main(zoo: Path) -> None:
    opsets = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>'
    churn, speller = (onnx.parser.parse_model(opsets + graph) for graph in (CHURN, SPELLER))
    letters = onnx.numpy_helper.from_array(np.arange(26, dtype=np.float32), "letters")
    speller.graph.initializer.append(letters)
    for model in (churn, speller):
        (zoo / model.graph.name).mkdir(parents=True, exist_ok=True)
        onnx.save(model, zoo / model.graph.name / "model.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("own_data"))
