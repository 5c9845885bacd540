"""Read and write estimators and boosters in skops or a native format, never as a pickle."""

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
from diverse_tf.models.files import Loading, ModelFiles

SKOPS = ".skops"
_SCHEMA = "schema.json"
# Stored files hold this name, so the class must not move.
_PLACEHOLDER = "diverse_tf.models.estimators.placeholders.Placeholder"
# These parts of scikit-learn hold no estimators, but import PyTorch and Dask.
_NEEDLESS_IMPORTS = (
    "sklearn.externals.array_api_compat.torch",
    "sklearn.externals.array_api_compat.dask",
)
OWN_FILES = {
    ".txt": "lightgbm",
    ".lgb": "lightgbm",
    ".json": "xgboost",
    ".ubj": "xgboost",
    ".cbm": "catboost",
}

# What fitted models hold beyond what skops trusts by default. None of it runs other code.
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


class EstimatorFiles(ModelFiles):
    """Saves a booster in its library's own format, and any other estimator with skops."""

    suffix = SKOPS

    def suffix_of(self, plain: Any) -> str:
        return suffix_of(plain)

    def save(self, plain: Any, path: Path) -> None:
        write_model(plain, path)

    def store(self, plain: Any, path: Path, like: Any = None) -> None:
        store_model(plain, path, like)

    def load(self, path: Path, loading: Loading) -> Any:
        return read_model(path, loading)


def suffix_of(model: Any) -> str:
    """Return the file suffix for a model: its library's for a native one, or else skops'."""
    core = core_of(model)
    return core.suffixes[0] if core and core.is_native else SKOPS


def write_model(model: Any, path: Path) -> None:
    """Save a model in the format that the path's suffix names.

    Raise `UnsavableError`, and write nothing, if skops cannot save it or could not import one of
    its types to load it again.
    """
    if path.suffix != SKOPS:
        core = core_of(model)
        if not core or path.suffix not in core.suffixes:
            raise DiverseError(
                f"A {type(model).__name__} cannot be a {path.suffix} file. Name it {SKOPS}."
            )
        return core.write(path)
    try:
        content = _skops().dumps(
            _storable(model), compression=zipfile.ZIP_DEFLATED, compresslevel=1
        )
        untrusted = _skops().get_untrusted_types(data=content)
    except Exception as error:  # skops runs the model's code, and has no common error class
        raise UnsavableError(f"skops cannot save the model ({brief(error)}).") from error
    if unimportable := [name for name in untrusted if not _resolve(name)]:
        raise UnsavableError(f"The model holds {listing(unimportable)}, which no file can name.")
    path.write_bytes(content)


def store_model(model: Any, path: Path, like: Any) -> None:
    """Write a file that only a run reads, with placeholders for what skops cannot save.

    Loading it may need the model `like`, which supplies its unnamed functions.
    """
    try:
        write_model(model, path)
    except UnsavableError as error:
        try:
            stored = with_placeholders(_storable(model), like)
        except Exception:  # it runs the model's own code
            raise error from None
        write_model(stored, path)


def read_model(path: Path, loading: Loading, is_the_users: bool = False) -> Any:
    """Load a model from a file that a run wrote or, if `is_the_users`, from a user's file."""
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


def _storable(model: Any) -> Any:
    """Return the model without used-up folds and SciPy's distributions, which no file can hold.

    The distributions run code as they load, so a random search keeps the settings that it drew
    instead.
    """

    def is_random_search(part: Any) -> bool:
        return hasattr(part, "param_distributions") and hasattr(part, "cv_results_")

    if any(is_random_search(part) or has_spent_folds(part) for part in parts_of(model)):
        model = fitted_copy(model)
        for search in filter(is_random_search, parts_of(model)):
            candidates = search.cv_results_["params"]
            search.param_distributions = [
                {name: [value] for name, value in candidate.items()} for candidate in candidates
            ]
    return model


def _from_skops(path: Path, loading: Loading) -> Any:
    """Load a skops file. In safe mode, refuse one that refers to types that are not trusted.

    The user's `custom_objects` are trusted too, as are the types in `loading.like`, a model that
    the user has passed. That model also supplies the functions that placeholders stand for.
    """
    content = _with_false_keys(path)
    untrusted = _skops().get_untrusted_types(data=content)
    custom_names = {*map(_name_of, (loading.custom_objects or {}).values())}
    unknown = [name for name in sorted({*untrusted} - custom_names) if not _is_trusted(name)]
    if unknown and loading.like is not None:
        unknown = sorted({*unknown} - _types_in(loading.like))
    if unknown and loading.safe_mode:
        raise DiverseError(
            f"{path} refers to {listing(unknown)}. Name the file that defines that with "
            "--custom-objects FILE.py (custom_objects=); or, if you trust the model, pass --unsafe "
            "(safe_mode=False)."
        )
    model = _skops().loads(content, trusted=untrusted)
    return without_placeholders(model, loading.like) if _PLACEHOLDER in untrusted else model


def _types_in(model: Any) -> set[str]:
    """Return the untrusted types in a user's model. The files of its refits may name those too."""
    try:
        stored = with_placeholders(_storable(model), model)
        return {*_skops().get_untrusted_types(data=_skops().dumps(stored))}
    except Exception:  # then no file of a refit was written either
        return set()


def _with_false_keys(path: Path) -> bytes:
    """Return the file's content, mended so that a dict keeps its key False.

    skops writes that key as "false", and reads it as `bool("false")`. So a `class_weight` of
    {False: 4, True: 1} would lose its first entry.
    """

    def mended(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("__loader__") == "DictNode" and "false" in node["content"]:
            key_types = (key_type["__class__"] for key_type in node["key_types"]["content"])
            node["content"] = {
                # The empty text is the one that `bool` reads as False.
                "" if key == "false" and key_type.startswith("bool") else key: value
                for key_type, (key, value) in zip(key_types, node["content"].items(), strict=False)
            }
        return node

    with zipfile.ZipFile(path) as archive:
        schema = archive.read(_SCHEMA)
        if b'"false":' not in schema:
            return path.read_bytes()
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as copy:
            copy.writestr(_SCHEMA, json.dumps(json.loads(schema, object_hook=mended)))
            for name in {*archive.namelist()} - {_SCHEMA}:
                copy.writestr(name, archive.read(name))
    return content.getvalue()


def _is_trusted(name: str) -> bool:
    """Return whether a qualified name is listed as trusted, or is defined in a trusted module.

    A module also holds what it has imported, so the object must be the module's own.
    """
    module = name.rpartition(".")[0]
    if name in _TRUSTED or not module.startswith((*_CLASSES_IN, *_FUNCTIONS_IN)):
        return name in _TRUSTED
    resolved = _resolve(name)
    is_listed = module.startswith(_CLASSES_IN if inspect.isclass(resolved) else _FUNCTIONS_IN)
    return is_listed and getattr(resolved, "__module__", None) == module


def _name_of(value: Any) -> str:
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', '')}"


def _resolve(name: str) -> Any:
    """Return the object that has this qualified name, or None if it cannot be imported."""
    try:
        return resolve_name(":".join(name.rsplit(".", 1)))
    except (ImportError, AttributeError, ValueError):
        return None


def _skops() -> Any:
    """Import `skops.io` on demand, since that takes two seconds.

    The import walks all of scikit-learn, so its needless parts are hidden meanwhile.
    """
    hidden = [name for name in _NEEDLESS_IMPORTS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden, cast(Any, None)))
    try:
        return import_module("skops.io")
    finally:
        for name in hidden:
            del sys.modules[name]
