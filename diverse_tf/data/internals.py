"""Wrap all that the package uses of Keras and TensorFlow that they do not promise to keep.

tests/models/test_internals.py holds each to its meaning. Importing this loads neither library.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

# Choices of a kernel, which Keras leaves out of a layer's config.
KERNEL_CHOICES = ("use_cudnn", "_flash_attention")
FUNCTIONAL_MODULE = "keras.src.models.functional"


def layers_in(owner: Any, *, deep: bool = True) -> list[Any]:
    """Return a layer and all the layers inside it, or only its children unless `deep`.

    An operation has none.
    """
    flatten = getattr(owner, "_flatten_layers", None)
    return flatten(include_self=deep, recursive=deep) if flatten else []


def initialiser_of(variable: Any) -> Any:
    """Return a variable's initialiser, which is known only until the variable has its value."""
    return variable._initializer


def loss_of_fit(model: Any, x: Any, y: Any, outputs: Any, weights: Any, training: bool) -> Any:
    """Return the loss as `fit` computes it.

    This calls `compute_loss` with the arguments that the user's version of it takes.
    """
    return model._compute_loss(x, y, outputs, weights, training)


def global_seed() -> Any:
    """Return the variable from which a random operation without a seed draws."""
    return import_module("keras.src.random.seed_generator").global_seed_generator().state


def batches_counted(optimizer: Any) -> Any:
    """Return the optimizer's count of batches.

    Under gradient accumulation, the public `iterations` counts only the updates.
    """
    return optimizer._iterations


def rate_or_schedule(optimizer: Any) -> Any:
    """Return the optimizer's learning rate variable or schedule, and not its current value."""
    return optimizer._learning_rate


def is_spared_from_decay(optimizer: Any, variable: Any) -> bool:
    """Return whether the optimizer leaves this variable out of weight decay."""
    is_excluded = getattr(optimizer, "_is_excluded_from_weight_decay", None)
    return is_excluded(variable) if is_excluded else not optimizer._use_weight_decay(variable)


def without_distribution(optimizer: type, base: type) -> Any:
    """Return the optimizer class without what Keras adds to its `base` for tf.distribute.

    Those additions rule out `stateless_apply`.
    """
    # `base` is Keras's `Optimizer`. Each method that its TensorFlow parent overrides is put back to
    # the version that every backend shares.
    for_tensorflow, backend_free = base.__bases__
    names = [
        name for name in vars(for_tensorflow) if name in vars(backend_free) and name[:2] != "__"
    ]
    names = [name for name in names if name != "_clip_by_norm"]  # which is for sparse gradients
    restored = type("Plain", (base,), {name: vars(backend_free)[name] for name in names})
    # In this order, the optimizer's own methods come first, and the restored ones before `base`.
    return type(optimizer.__name__, (optimizer, restored), {})


def uses_onednn() -> bool:
    """Return whether TensorFlow runs its CPU kernels with oneDNN."""
    return import_module("tensorflow.python.util._pywrap_util_port").IsMklEnabled()


def local_devices() -> list[Any]:
    """Return TensorFlow's devices, each with its `memory_limit`."""
    return import_module("tensorflow.python.client.device_lib").list_local_devices()


def pipeline_steps(dataset: Any) -> list[str]:
    """Return the kinds of a `tf.data` pipeline's steps, from the last to the first."""
    earlier = (kind for source in dataset._inputs() for kind in pipeline_steps(source))
    return [type(dataset).__name__, *earlier]


def repeats_for_ever(dataset: Any) -> bool:
    """Return whether a `tf.data` pipeline never ends, even behind a step that hides its length."""
    kind = type(dataset).__name__
    if kind == "_RepeatDataset" and int(dataset._count) < 0:
        return True
    # A step that takes only some of the rows ends whatever repeats before it.
    return "Take" not in kind and any(map(repeats_for_ever, dataset._inputs()))


def source_of(dataset: Any) -> Any:
    """Return the data set that a step of a `tf.data` pipeline reads, if it reads exactly one."""
    sources = dataset._inputs()
    return sources[0] if len(sources) == 1 else None


def size_of_whole_batches(dataset: Any) -> int | None:
    """Return the batch size of a step that drops its remainder, and None for any other step."""
    drops = bool(getattr(dataset, "_drop_remainder", False))
    return int(dataset._batch_size) if drops and hasattr(dataset, "_batch_size") else None


@contextmanager
def another_global_seed() -> Iterator[None]:
    """Change TensorFlow's global seed for a while, if it has one.

    Its own `set_seed` would also restart the user's stream of random numbers.
    """
    eager = sys.modules.get("tensorflow.python.eager.context")
    if eager is None or (seed := eager.global_seed()) is None:
        yield
        return
    eager.context()._seed = seed + 1
    try:
        yield
    finally:
        eager.context()._seed = seed
