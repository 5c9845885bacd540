"""Save the coefficients of fitted results as JSON, and load them into the user's own model.

statsmodels has no format but a pickle, which holds the training rows, and a formula is code.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError, FileError, UnsavableError, brief
from diverse_tf.models.files import Loading, ModelFiles
from diverse_tf.models.statsmodels.results import MODELS, coefficients_of, with_coefficients
from diverse_tf.models.statsmodels.specification import specification_of


class CoefficientFiles(ModelFiles):
    """Writes the coefficients, with enough to tell which model they belong to."""

    suffix = ".params"
    stores_code = False

    def save(self, plain: Any, path: Path) -> None:
        content = {
            "specification": specification_of(plain.model),
            "coefficients": coefficients_of(plain).tolist(),
        }
        path.write_text(json.dumps(content, indent=2), encoding="utf-8")

    def store(self, plain: Any, path: Path, like: Any = None) -> None:
        if like is not None and not _is_specified_as(like, specification_of(plain.model)):
            raise UnsavableError("Its terms, knots or link are not those of your model.")
        self.save(plain, path)

    def load(self, path: Path, loading: Loading) -> Any:
        """Return the user's fitted results, `loading.like`, with the file's coefficients.

        They are new results, and the user's stay unchanged. Of several models, the first with the
        file's terms, knots and link is taken. Refuse if there is none.
        """
        if loading.like is None:
            raise DiverseError(
                f"{path} holds only coefficients, since a formula is code. Pass the fitted "
                "results too: --model FILE.py:NAME, or dv.load(folder, model=results)."
            )
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
            specification = content["specification"]
            coefficients = np.array(content["coefficients"], float)
            coefficients = coefficients.reshape(len(specification["terms"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FileError(f"Cannot read the coefficients in {path} ({brief(error)}).") from error
        for results in _each_of(loading.like):
            if _is_specified_as(results, specification):
                return with_coefficients(results, coefficients)
        raise DiverseError(
            f"The coefficients in {path} are for a model with other terms, knots or another link. "
            "Pass the results that were audited."
        )


def _each_of(like: Any) -> list[Any]:
    """Return the models that the user gave: one, or for a comparison a list or a dict of them."""
    if isinstance(like, Mapping):
        return [*like.values()]
    return like if isinstance(like, list) else [like]


def _is_specified_as(results: Any, specification: dict[str, Any]) -> bool:
    model = getattr(results, "model", None)
    return type(model) in MODELS and specification_of(model) == specification
