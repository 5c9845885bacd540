"""Make the design matrix of a model that was fitted with a formula.

Only the `DesignInfo` that patsy left in the user's own object is run, and never a text.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy

from diverse_tf.data.schema import Learnt
from diverse_tf.errors import DiverseError, brief, listing

_CHECKED_ROWS = 64


@dataclass(frozen=True)
class FormulaDesign:
    """Applies the right side of the formula, with the levels and the knots that its fit found."""

    model: Any

    @cached_property
    def _info(self) -> patsy.DesignInfo:
        info = self.model.data.model_spec
        if not isinstance(info, patsy.DesignInfo):
            raise DiverseError(
                "The model's formula was read by formulaic, and only patsy is supported. Fit it "
                "with statsmodels.formula.options.formula_engine = 'patsy'."
            )
        return info

    @cached_property
    def columns(self) -> list[str]:
        """The columns that the right side names. Its other names are functions and constants."""
        names = (name for factor in self._factors for name in _names_in(factor.factor.name()))
        return [name for name in dict.fromkeys(names) if self._is_a_column(name)]

    @property
    def _factors(self) -> list[patsy.FactorInfo]:
        """The factors, in the order of the terms. patsy's own order changes with each process."""
        factors = (factor for term in self._info.terms for factor in term.factors)
        return [self._info.factor_infos[factor] for factor in dict.fromkeys(factors)]

    def _is_a_column(self, name: str) -> bool:
        frame = self.model.data.frame
        return name in (frame.dtype.names if isinstance(frame, np.ndarray) else frame)

    def categories(self) -> list[Learnt]:
        """Return the levels of each column that is a factor as it stands, or inside `C`."""
        return [
            Learnt(column, factor.categories)
            for factor in self._factors
            if factor.type == "categorical" and (column := _bare_column(factor.factor.name()))
        ]

    def state(self) -> list[Any]:
        """Return the numbers that the formula has learnt from its rows, such as knots and means.

        They are hashed to tell whether two models can share coefficients, and are rounded to nine
        digits first.
        """
        return [
            [float(f"{number:.9g}") for number in np.ravel(value)]
            for factor in self._factors
            for _, transform in sorted(factor.state.get("transforms", {}).items())
            for _, value in sorted(vars(transform).items())
            if np.asarray(value).dtype.kind in "iuf"
        ]

    def matrix(self, x: Any) -> np.ndarray:
        """Return the design matrix of these rows. One that the fit would drop has NaN in it."""
        if not isinstance(x, pd.DataFrame):
            raise DiverseError(
                f"A model with a formula needs a table with the columns {listing(self.columns)}."
            )
        # As statsmodels does, since patsy does not know pandas's own type for text.
        texts = [name for name, dtype in x.dtypes.items() if isinstance(dtype, pd.StringDtype)]
        rows = x.astype(dict.fromkeys(texts, object)).reset_index(drop=True)
        try:
            with np.errstate(all="ignore"):
                [kept] = patsy.build_design_matrices([self._info], rows, return_type="dataframe")
        except patsy.PatsyError as error:
            raise DiverseError(_explained(error)) from error
        except (TypeError, ValueError) as error:
            raise DiverseError(f"The formula fails on these rows ({brief(error)}).") from error
        return kept.reindex(rows.index).to_numpy(float)

    def check(self, x: pd.DataFrame) -> None:
        """Refuse a formula by which a row's terms depend on the rows that come with it.

        It builds the matrix of the first rows of `x` at once and in two halves, which must agree.
        """
        rows = x.iloc[:_CHECKED_ROWS]
        half = len(rows) // 2
        if not half:
            return
        apart = np.vstack([self.matrix(rows.iloc[:half]), self.matrix(rows.iloc[half:])])
        is_stable = np.isclose(apart, self.matrix(rows), equal_nan=True).all(axis=0)
        if not is_stable.all():
            term = self._info.column_names[is_stable.argmin()]
            raise DiverseError(
                f"The formula's {term} changes with the other rows that are predicted, so a row "
                "has no one score. Use center() or standardize(), which remember the training "
                "rows, or put the term in a column."
            )

    def check_outcome(self) -> None:
        """Refuse a left side that is no column, since the labels would be on another scale."""
        outcome = self.model.endog_names
        if not self._is_a_column(_bare_column(outcome) or outcome):
            raise DiverseError(
                f"The model predicts {outcome}, which is not a column of its table. Put that in a "
                "column, fit the model to it, and name it as the target."
            )


def _names_in(code: str) -> Iterator[str]:
    """Yield the variables of a factor's code, with those that it quotes as `Q("a name")`."""
    for node in ast.walk(ast.parse(code, mode="eval")):
        if name := _variable(node):
            yield name


def _variable(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Call(ast.Name(id="Q"), [ast.Constant(value=str(name))]):
            return name
    return None


def _bare_column(code: str) -> str | None:
    """Return the variable that a factor's code leaves as it is, or only marks as categorical."""
    node = ast.parse(code, mode="eval").body
    match node:
        case ast.Call(ast.Name(id="C"), [column, *_]):
            return _variable(column)
    return _variable(node)


def _explained(error: patsy.PatsyError) -> str:
    """Return patsy's error in one line, with a remedy where one is known."""
    term = f"The formula's {error.origin.relevant_code()}" if error.origin else "The formula"
    if "outside the outermost knots" in error.message:
        return (
            f"{term} has no value outside the range of its training rows. Fit it with a "
            "lower_bound and an upper_bound that cover all rows, or use cr()."
        )
    if level := re.search(r"observation with value (.+) does not match", error.message):
        return (
            f"{term} was not fitted to the level {level[1]}, so it cannot score such rows. Leave "
            "them out, or merge that level with another."
        )
    return f"{term} fails on these rows: {error.message.strip().splitlines()[0]}."
