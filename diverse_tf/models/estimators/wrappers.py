"""Find the models inside pipelines, calibrations, threshold classifiers and searches."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from diverse_tf.data.row_views import defensive_copy
from diverse_tf.errors import DiverseError, brief


class Inner(NamedTuple):
    """Holds an unwrapped model, the steps that feed it, and the calibrator of its output."""

    model: Any
    steps: tuple[Any, ...] = ()
    calibrator: Any = None

    def fed(self, x: Any) -> Any:
        """Return the rows as the model gets them. The steps get a copy, which they may change."""
        x = defensive_copy(x) if self.steps else x
        for step in self.steps:
            try:
                x = step.transform(x)
            except Exception as error:
                cause = f"{type(step).__name__} fails on these rows ({brief(error)})"
                raise DiverseError(f"The model's {cause}.") from error
        return x


def inside(model: Any, so_far: Inner | None = None) -> list[Inner]:
    """Return the models inside all wrappers: one, or one for each fold of a calibration.

    `so_far` is for the recursion. It has the steps and the calibrator of the wrappers passed so
    far.
    """
    so_far = so_far or Inner(None)
    if is_a(model, "Pipeline"):
        steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
        return inside(model.steps[-1][1], so_far._replace(steps=(*so_far.steps, *steps)))
    folds = getattr(model, "calibrated_classifiers_", None)
    if folds and so_far.calibrator is None:
        return [
            inner
            for fold in folds
            for inner in inside(fold.estimator, so_far._replace(calibrator=fold))
        ]
    wrapped = _wrapped_by(model)
    return [so_far._replace(model=model)] if wrapped is None else inside(wrapped, so_far)


def layers_of(model: Any) -> Iterator[Any]:
    """Yield the model and what it wraps, from the outside in. Of several folds, only the first."""
    while model is not None:
        yield model
        if is_a(model, "Pipeline"):
            model = model.steps[-1][1]
        elif hasattr(model, "calibrated_classifiers_"):
            model = model.calibrated_classifiers_[0].estimator
        else:
            model = _wrapped_by(model)


def named_thresholds(model: Any) -> list[float]:
    """Return the decision thresholds that the model or any of its layers records."""
    names = "best_threshold_", "threshold"
    attributes = [
        vars(layer).get(name)
        for layer in layers_of(model)
        for name in names
        if hasattr(layer, "__dict__")
    ]
    getters: list[Callable[[], Any]] = [
        layer.get_probability_threshold
        for layer in layers_of(model)
        if is_a(layer, "CatBoostClassifier")
    ]
    thresholds = (*attributes, *(getter() for getter in getters))
    return [threshold for threshold in thresholds if isinstance(threshold, float)]


def params_of(model: Any) -> dict[str, Any]:
    """Return an estimator's parameters, including its parts and their parameters."""
    return model.get_params() if hasattr(model, "get_params") else {}


def parts_of(model: Any) -> Iterator[Any]:
    """Yield the model and every estimator that it holds, fitted or as a parameter, each once."""
    waiting = [model]
    seen = set[int]()
    while waiting:
        part = waiting.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, list | tuple):
            waiting += [element for element in part if not isinstance(element, str | int | float)]
        elif isinstance(part, type):
            continue
        elif hasattr(part, "get_params") or is_a(part, "_CalibratedClassifier"):
            yield part
            waiting += getattr(part, "__dict__", {}).values()


def is_a(model: Any, name: str) -> bool:
    """Return whether the model's class or a base has this name, without importing any library."""
    return any(base.__name__ == name for base in type(model).__mro__)


def is_exactly(model: Any, *names: str) -> bool:
    """Return whether the model's class is scikit-learn's of such a name, and no subclass."""
    return type(model).__name__ in names and type(model).__module__.startswith("sklearn.")


def has_a_function(attributes: Mapping[str, Any]) -> bool:
    """Return whether any of these settings or attributes can be called, other than a class."""
    return any(callable(value) and not isinstance(value, type) for value in attributes.values())


def is_linear(estimator: Any) -> bool:
    """Return whether an estimator is one of scikit-learn's linear models."""
    return type(estimator).__module__.startswith("sklearn.linear_model")


def _wrapped_by(model: Any) -> Any:
    """Return the model in a frozen estimator, a threshold classifier or a search, or else None."""
    if is_a(model, "FrozenEstimator"):
        return model.estimator
    if is_a(model, "BaseThresholdClassifier"):
        return getattr(model, "estimator_", model.estimator)
    return getattr(model, "best_estimator_", None) if is_a(model, "BaseSearchCV") else None
