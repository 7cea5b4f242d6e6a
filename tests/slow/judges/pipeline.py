"""Fits a pipeline, and saves it with a table and its own answers. Argument: FOLDER."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

folder, rows, random = Path(sys.argv[1]), 200, np.random.default_rng(0)
table = pd.DataFrame(
    {
        "age": random.uniform(18, 80, rows).round(1).astype("f4"),
        "spend": random.uniform(0, 500, rows).round(2).astype("f4"),
        "port": pd.Series(random.choice(["Cork", "Malmö", 'Hull, "UK"', ""], rows), dtype=object),
        "agent": pd.Series(random.choice(["007", "7", "1e3"], rows), dtype=object),
        "deck": random.choice([10, 20, 30], rows),
    }
)
odds = (table.age - 50) / 20 + 2 * (table.agent == "007") - 2 * (table.port == "")
odds += (table.spend - 250) / 150 + (table.deck == 20)
table.loc[::7, "age"] = table.loc[::5, "spend"] = np.nan
columns = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "spend"]),
    (OneHotEncoder(), ["port", "agent", "deck"]),
)
pipeline = make_pipeline(columns, LogisticRegression()).fit(table, np.where(odds > 1, "yes", "no"))
model = to_onnx(pipeline, table[:1], target_opset=17, options={"zipmap": False})
(folder / "model.onnx").write_bytes(model.SerializeToString())
table.rename(columns={"spend": "Monthly spend"}).to_csv(folder / "rows.csv", index=False)
labels, odds = pipeline.predict(table).astype(str), pipeline.predict_proba(table)
np.savez(folder.parent / "answers.npz", label=labels, probabilities=odds)
