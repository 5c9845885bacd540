"""The way through pipelines, calibration, thresholds and searches to the models inside."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from diverse_tf.data.row_views import disposable
from diverse_tf.errors import DiverseError, brief


class Inner(NamedTuple):
    """A model with nothing around it, what it is fed through, and the calibration of its output."""

    model: Any
    steps: tuple[Any, ...] = ()
    calibrator: Any = None

    def fed(self, x: Any) -> Any:
        """Return the rows as the model gets them. The steps may work in place, so on a copy."""
        x = disposable(x) if self.steps else x
        for step in self.steps:
            try:
                x = step.transform(x)
            except Exception as error:
                cause = f"{type(step).__name__} fails on these rows ({brief(error)})"
                raise DiverseError(f"The model's {cause}.") from error
        return x


def inside(model: Any, so_far: Inner | None = None) -> list[Inner]:
    """A calibration by folds has one for each."""
    so_far = so_far or Inner(None)
    if is_a(model, "Pipeline"):
        steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
        return inside(model.steps[-1][1], so_far._replace(steps=(*so_far.steps, *steps)))
    if (folds := getattr(model, "calibrated_classifiers_", None)) and so_far.calibrator is None:
        return [k for own in folds for k in inside(own.estimator, so_far._replace(calibrator=own))]
    wrapped = _wrapped_by(model)
    return [so_far._replace(model=model)] if wrapped is None else inside(wrapped, so_far)


def layers_of(model: Any) -> Iterator[Any]:
    """The model and what it wraps, from the outside in. Of several folds, only the first."""
    while model is not None:
        yield model
        if is_a(model, "Pipeline"):
            model = model.steps[-1][1]
        elif hasattr(model, "calibrated_classifiers_"):
            model = model.calibrated_classifiers_[0].estimator
        else:
            model = _wrapped_by(model)


def named_thresholds(model: Any) -> list[float]:
    names = "best_threshold_", "threshold"
    found = [
        vars(own).get(name)
        for own in layers_of(model)
        for name in names
        if hasattr(own, "__dict__")
    ]
    asks: list[Callable[[], Any]] = [
        own.get_probability_threshold for own in layers_of(model) if is_a(own, "CatBoostClassifier")
    ]
    return [own for own in (*found, *(ask() for ask in asks)) if isinstance(own, float)]


def params_of(model: Any) -> dict[str, Any]:
    """With those of its parts, and the parts themselves."""
    return model.get_params() if hasattr(model, "get_params") else {}


def parts_of(model: Any) -> Iterator[Any]:
    """Yield the model and every estimator that it holds, fitted or as a parameter, each once."""
    waiting, seen = [model], set[int]()
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, list | tuple):
            waiting += [item for item in part if not isinstance(item, str | int | float)]
        elif isinstance(part, type):
            continue
        elif hasattr(part, "get_params") or is_a(part, "_CalibratedClassifier"):
            yield part
            waiting += getattr(part, "__dict__", {}).values()


def is_a(model: Any, name: str) -> bool:
    """By the name of its class, so that no library is imported."""
    return any(kind.__name__ == name for kind in type(model).__mro__)


def _wrapped_by(model: Any) -> Any:
    if is_a(model, "FrozenEstimator"):
        return model.estimator
    if is_a(model, "BaseThresholdClassifier"):
        return getattr(model, "estimator_", model.estimator)
    return getattr(model, "best_estimator_", None) if is_a(model, "BaseSearchCV") else None
