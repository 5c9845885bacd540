"""Make the design matrix of a model that was fitted without a formula."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.schema import Learnt
from diverse_tf.errors import DiverseError, brief, listing


@dataclass(frozen=True)
class MatrixDesign:
    """Puts the constant among the other columns, where the `model` had it."""

    model: Any

    @property
    def constant_name(self) -> str | None:
        """The name of the constant column, if there is one."""
        position = self.model.data.const_idx
        return None if position is None else str(self.model.exog_names[position])

    @property
    def width(self) -> int:
        """The number of columns besides the constant."""
        return len(self.model.exog_names) - (self.constant_name is not None)

    @property
    def columns(self) -> list[str]:
        """The names of the columns besides the constant, or none if statsmodels made them up."""
        names = [str(name) for name in self.model.exog_names if str(name) != self.constant_name]
        has_a_table = isinstance(self.model.data.orig_exog, pd.DataFrame | pd.Series)
        are_made_up = not has_a_table and all(re.fullmatch(r"x\d+", name) for name in names)
        return [] if are_made_up else names

    def categories(self) -> list[Learnt]:
        """Return no categories, since every column holds numbers."""
        return []

    def state(self) -> list[Any]:
        """Return nothing, since the names of the columns say all that there is to them."""
        return []

    def matrix(self, x: Any) -> np.ndarray:
        """Return the design matrix of these rows. An array may have the constant already."""
        try:
            numbers = pd.DataFrame(x).to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise DiverseError(
                f"A model without a formula reads only numbers ({brief(error)}). Pass the columns "
                "as they were encoded for its fit."
            ) from error
        if numbers.shape[1] == len(self.model.exog_names):
            return numbers
        if numbers.shape[1] != self.width:
            raise DiverseError(
                f"The model takes the columns {listing(self.model.exog_names)}, but the rows have "
                f"{numbers.shape[1]}."
            )
        position = self.model.data.const_idx
        # The constant need not be 1, but after `remove_data` its value is not known.
        constant = 1.0 if self.model.exog is None else self.model.exog[0, position]
        return np.insert(numbers, position, constant, axis=1)

    def check(self, x: Any) -> None:
        """Accept any rows, since each has its own line of the matrix."""
