"""Say how a model's rows become its design matrix, and when two models share that."""

import hashlib
import json
from typing import Any

from diverse_tf.models.statsmodels.design import MatrixDesign
from diverse_tf.models.statsmodels.formula import FormulaDesign
from diverse_tf.models.statsmodels.results import family_of

Design = MatrixDesign | FormulaDesign


def design_of(model: Any) -> Design:
    """Return what makes the model's design matrix."""
    return FormulaDesign(model) if hasattr(model, "formula") else MatrixDesign(model)


def specification_of(model: Any) -> dict[str, Any]:
    """Return, as JSON, what two models must share for one to take the other's coefficients.

    Knots are values of training rows, so only their hash is in it.
    """
    link = family_of(model).link
    link_settings = {name: getattr(link, name) for name in ("power", "alpha") if name in vars(link)}
    state = json.dumps(design_of(model).state())
    return {
        "terms": [str(name) for name in model.exog_names],
        "link": {"name": type(link).__name__, **link_settings},
        "state_sha256": hashlib.sha256(state.encode()).hexdigest(),
    }
