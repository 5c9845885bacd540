"""Files of estimators and boosters: skops, or a library's own. None is a pickle."""

import inspect
import io
import json
import sys
import zipfile
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from diverse_tf.errors import DiverseError, UnsavableError, brief, listing
from diverse_tf.models.estimators.copying import fitted_copy, has_spent_folds
from diverse_tf.models.estimators.libraries import core_named, core_of
from diverse_tf.models.estimators.placeholders import with_placeholders, without_placeholders
from diverse_tf.models.estimators.wrappers import parts_of
from diverse_tf.models.model import Loading

SKOPS = ".skops"
_SCHEMA = "schema.json"
_PLACEHOLDER = (
    "diverse_tf.models.estimators.placeholders.Placeholder"  # in stored files, so it must not move
)
_FOR_TORCH = "sklearn.externals.array_api_compat.torch"
OWN_FILES = {
    ".txt": "lightgbm",
    ".lgb": "lightgbm",
    ".json": "xgboost",
    ".ubj": "xgboost",
    ".cbm": "catboost",
}

# What fitted models hold besides that which skops trusts by itself. None of it runs other code.
_TRUSTED = (
    *("builtins.object", "collections.OrderedDict", "numpy.dtype", "numpy.ma.MaskedArray"),
    *("functools.partial", "sklearn.utils.validation.check_array", "numpy.mean"),
    *("pandas.Interval", "pandas._libs.interval.Interval"),
    *("scipy.interpolate._bsplines.BSpline", "scipy._lib.array_api_compat.numpy._aliases.asarray"),
    *("xgboost.callback.EarlyStopping", _PLACEHOLDER),
    *("lightgbm.basic.Booster", "xgboost.core.Booster", "catboost.core.CatBoost"),
    *("catboost.core.CatBoostClassifier", "catboost.core.CatBoostRegressor"),
)
_CLASSES_IN = (
    *(
        "lightgbm.sklearn",
        "xgboost.sklearn",
    ),
    *("sklearn._loss", "sklearn.calibration", "sklearn.compose", "sklearn.ensemble"),
    *("sklearn.gaussian_process", "sklearn.metrics", "sklearn.model_selection", "sklearn.impute"),
    *("sklearn.neighbors", "sklearn.neural_network", "sklearn.tree", "sklearn.linear_model"),
    *("sklearn.utils._metadata_requests", "sklearn.utils._bunch", "sklearn.frozen"),
)
_FUNCTIONS_IN = (
    *("sklearn.metrics._classification", "sklearn.metrics._ranking", "sklearn.metrics._regression"),
    "sklearn.feature_selection",
)


def suffix_of(plain: Any) -> str:
    core = core_of(plain)
    return core.suffixes[0] if core and core.is_native else SKOPS


def write_model(plain: Any, path: Path) -> None:
    if path.suffix != SKOPS:
        if not (core := core_of(plain)) or path.suffix not in core.suffixes:
            raise DiverseError(
                f"A {type(plain).__name__} cannot be a {path.suffix} file. Name it {SKOPS}."
            )
        return core.write(path)
    try:
        content = _skops().dumps(
            _storable(plain), compression=zipfile.ZIP_DEFLATED, compresslevel=1
        )
        held = _skops().get_untrusted_types(data=content)
    except Exception as error:  # it runs the model's own code, and has no error of its own for all
        raise UnsavableError(f"skops cannot save the model ({brief(error)}).") from error
    if lost := [name for name in held if not _found(name)]:
        raise UnsavableError(f"The model holds {listing(lost)}, which no file can name.")
    path.write_bytes(content)


def store_model(plain: Any, path: Path, like: Any) -> None:
    """Write a file that only a run reads. Loading it may take a model `like` this one."""
    try:
        write_model(plain, path)
    except UnsavableError as error:
        try:
            stored = with_placeholders(_storable(plain), like)
        except Exception:  # it runs the model's own code
            raise error from None
        write_model(stored, path)


def read_model(path: Path, loading: Loading, is_the_users: bool = False) -> Any:
    """Read a model's file: one that a run wrote, or else one that `is_the_users`."""
    if not path.is_file():
        raise DiverseError(f"There is no model file at {path}.")
    library = OWN_FILES.get(path.suffix.lower(), "skops")
    try:
        if library == "skops":
            return _from_skops(path, loading)
        core = core_named(library)
        return core.read_as_served(path) if is_the_users else core.read(path)
    except DiverseError:
        raise
    except ImportError as error:
        raise DiverseError(f"{path} needs {error.name}: pip install {error.name}.") from error
    except Exception as error:
        raise DiverseError(f"{path} is no whole {library} model ({brief(error)}).") from error


def _storable(plain: Any) -> Any:
    """Return the model without what no file can hold: used-up folds, and SciPy's distributions,
    which run code as they load. A random search keeps the settings that it drew instead."""

    def is_drawing(part: Any) -> bool:
        return hasattr(part, "param_distributions") and hasattr(part, "cv_results_")

    if any(is_drawing(part) or has_spent_folds(part) for part in parts_of(plain)):
        plain = fitted_copy(plain)
        for search in filter(is_drawing, parts_of(plain)):
            drawn = search.cv_results_["params"]
            search.param_distributions = [{k: [v] for k, v in own.items()} for own in drawn]
    return plain


def _from_skops(path: Path, loading: Loading) -> Any:
    content = _with_false_keys(path)
    held = _skops().get_untrusted_types(data=content)
    named = {*map(_name_of, (loading.custom_objects or {}).values())}
    others = [name for name in sorted({*held} - named) if not _is_trusted(name)]
    if others and loading.like is not None:
        others = sorted({*others} - _types_in(loading.like))
    if others and loading.safe_mode:
        raise DiverseError(
            f"{path} refers to {listing(others)}. Name the file that defines that with "
            "--custom-objects FILE.py (custom_objects=); or, if you trust the model, pass --unsafe "
            "(safe_mode=False)."
        )
    model = _skops().loads(content, trusted=held)
    return without_placeholders(model, loading.like) if _PLACEHOLDER in held else model


def _types_in(model: Any) -> set[str]:
    """Return the types that a model of the user's holds. A file of its like may name those too."""
    try:
        stored = with_placeholders(_storable(model), model)
        return {*_skops().get_untrusted_types(data=_skops().dumps(stored))}
    except Exception:  # then no file was written of its like either
        return set()


def _with_false_keys(path: Path) -> bytes:
    """Return the file's content, mended so that a dict keeps its key False.

    skops writes that key as "false", and reads it as `bool("false")`. So a `class_weight` of
    {False: 4, True: 1} would lose its first entry.
    """

    def mended(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("__loader__") == "DictNode" and "false" in node["content"]:
            kinds = (kind["__class__"] for kind in node["key_types"]["content"])
            node["content"] = {
                "" if key == "false" and kind.startswith("bool") else key: value
                for kind, (key, value) in zip(kinds, node["content"].items(), strict=False)
            }
        return node

    with zipfile.ZipFile(path) as archive:
        schema = archive.read(_SCHEMA)
        if b'"false":' not in schema:
            return path.read_bytes()
        with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
            copy.writestr(_SCHEMA, json.dumps(json.loads(schema, object_hook=mended)))
            for name in {*archive.namelist()} - {_SCHEMA}:
                copy.writestr(name, archive.read(name))
    return content.getvalue()


def _is_trusted(name: str) -> bool:
    """A module also holds what it has imported, so the object must be the module's own."""
    module = name.rpartition(".")[0]
    if name in _TRUSTED or not module.startswith((*_CLASSES_IN, *_FUNCTIONS_IN)):
        return name in _TRUSTED
    own = _found(name)
    is_listed = module.startswith(_CLASSES_IN if inspect.isclass(own) else _FUNCTIONS_IN)
    return is_listed and getattr(own, "__module__", None) == module


def _name_of(value: Any) -> str:
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', '')}"


def _found(name: str) -> Any:
    try:
        return resolve_name(":".join(name.rsplit(".", 1)))
    except (ImportError, AttributeError, ValueError):
        return None


def _skops() -> Any:
    """Its import takes two seconds. It walks all of scikit-learn, of which a part loads PyTorch."""
    is_hidden = sys.modules.setdefault(_FOR_TORCH, cast(Any, None)) is None
    try:
        return import_module("skops.io")
    finally:
        if is_hidden:
            del sys.modules[_FOR_TORCH]
