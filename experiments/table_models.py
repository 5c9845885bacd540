"""Pipelines of each library at its defaults, on the public tables as their files have them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from experiments.networks.tables import TABLES, read_table

LIBRARIES = ("lightgbm", "xgboost", "catboost")


class Frames(NamedTuple):
    """Split 60 / 15 / 25. The label is `y`, and the model reads the `columns`."""

    train: pd.DataFrame
    val: pd.DataFrame
    test: pd.DataFrame
    columns: list[str]

    @classmethod
    def of(cls, name: str) -> "Frames":
        source, table = TABLES[name], read_table(name)
        table["y"] = source.is_positive(table.pop(source.target)).astype(int)
        columns = [own for own in table.columns if own not in ("y", *source.left_out)]
        return cls.split(table, columns)

    @classmethod
    def split(cls, table: pd.DataFrame, columns: list[str]) -> "Frames":
        first, second = (round(share * len(table)) for share in (0.6, 0.75))
        return cls(table[:first], table[first:second], table[second:], columns)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"train": self.train, "val": self.val, "test": self.test, "target": "y"}

    def fitted(self, library: str, seed: int | None = None, **options: Any) -> Pipeline:
        """With a `seed`, on rows that are drawn anew."""
        rows = self.train
        if seed is not None:
            rows = rows.iloc[np.random.default_rng(seed).integers(len(rows), size=len(rows))]
        encoding = make_column_transformer(
            (StandardScaler(), make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        )
        last = _estimator(library, random_state=seed or 0, **options)
        return make_pipeline(encoding, last).fit(rows[self.columns], rows["y"])


def _estimator(library: str, **options: Any) -> Any:
    if library == "lightgbm":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(verbose=-1, **options)
    if library == "xgboost":
        from xgboost import XGBClassifier

        return XGBClassifier(**options)
    if library == "catboost":
        from catboost import CatBoostClassifier

        return CatBoostClassifier(
            **{"iterations": 300} | options, verbose=0, allow_writing_files=False
        )
    if library in ("histogram", "forest"):
        from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

        kind = RandomForestClassifier if library == "forest" else HistGradientBoostingClassifier
        return kind(**options)
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(max_iter=1000, **options)
