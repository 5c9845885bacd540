"""Write the models and tables whose reviews are timed. Each case is a folder."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from experiments.data import data_folder
from experiments.table_models import Frames

MODEL, TABLE = "model.skops", "data.csv"

_USUAL_ROWS = 20_000
_USUAL_COLUMNS = 20


def write_case(name: str, folder: Path) -> list[str]:
    """Write a case's model and table unless they are there, and return its group columns."""
    if not (folder / TABLE).exists():
        folder.mkdir(parents=True, exist_ok=True)
        model, frames = CASES[name]()
        skops.io.dump(model, folder / MODEL)
        parts = {part: getattr(frames, part) for part in ("train", "val", "test")}
        table = pd.concat([rows.assign(part=part) for part, rows in parts.items()])
        table.assign(id=np.arange(len(table))).to_csv(folder / TABLE, index=False)
    columns = pd.read_csv(folder / TABLE, nrows=0).columns
    return [column for column in ("sex", "race") if column in columns]


def _adult(library: str, **settings: Any) -> tuple[Any, Frames]:
    frames = Frames.of("adult")
    return frames.fitted(library, **settings), frames


def _made_up(
    library: str, rows: int = _USUAL_ROWS, columns: int = _USUAL_COLUMNS, classes: int = 2
) -> tuple[Any, Frames]:
    """Return a model of a noisy table, with a group that one of its columns partly tells."""
    x, y = make_classification(
        rows, columns, n_informative=12, n_classes=classes, flip_y=0.1, random_state=0
    )
    table = pd.DataFrame(x.round(4)).add_prefix("x")
    names = list(table)
    telling = table.corrwith(pd.Series(y)).abs().idxmax()
    noise = np.random.default_rng(0).normal(0, 2, rows)
    table = table.assign(y=y, sex=np.where(table[telling] > noise, "F", "M"))
    frames = Frames.split(table, names)
    return frames.fitted(library), frames


def _sentences(times: int) -> tuple[Any, Frames]:
    """Return a model of word counts. Each text joins three review sentences of one class."""
    sentences = pd.read_csv(data_folder() / "tables/sentences.csv")
    by_class = [rows["text"].to_numpy() for _, rows in sentences.groupby("positive")]
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=times * len(sentences))
    texts = [" ".join(rng.choice(by_class[label], 3)) for label in labels]
    is_wrong = rng.random(len(labels)) < 0.1
    frames = Frames.split(pd.DataFrame({"text": texts, "y": labels ^ is_wrong}), ["text"])
    words = make_column_transformer((TfidfVectorizer(ngram_range=(1, 2)), "text"))
    model = make_pipeline(words, LogisticRegression(max_iter=1000))
    return model.fit(frames.train[["text"]], frames.train["y"]), frames


CASES: dict[str, Callable[[], tuple[Any, Frames]]] = {
    "adult-lightgbm": partial(_adult, "lightgbm"),
    "adult-logistic": partial(_adult, "logistic"),
    "small": partial(_made_up, "lightgbm", rows=_USUAL_ROWS // 10),
    "usual": partial(_made_up, "lightgbm"),
    "rows": partial(_made_up, "lightgbm", rows=10 * _USUAL_ROWS),
    "columns": partial(_made_up, "lightgbm", columns=10 * _USUAL_COLUMNS),
    "text": partial(_sentences, 10),
    "classes": partial(_made_up, "lightgbm", classes=30),
    "classes-logistic": partial(_made_up, "logistic", classes=30),
    "trees": partial(_adult, "lightgbm", n_estimators=1000, learning_rate=0.02),
    "forest": partial(_adult, "forest"),
}
