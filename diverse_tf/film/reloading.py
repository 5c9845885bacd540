"""Check that a model with custom code survives Keras's saving and loading."""

import tempfile
from pathlib import Path

import keras

from diverse_tf.data.internals import layers_in
from diverse_tf.errors import DiverseError, brief, listing
from diverse_tf.film.graph.copies import preserving_random_state
from diverse_tf.film.graph.probe import agree, run_model
from diverse_tf.film.network import FilmNetwork


def reloaded(model: keras.Model, network: FilmNetwork) -> keras.Model:
    """Save and reload `model` and return the copy. Refuse a model that comes back different.

    `network` is what the model was built from. It names the custom layers and activations that
    loading needs, and has the rows on which the two are compared.
    """
    steps = network.graph.steps
    activations = [step.op.activation for step in steps if step.unfused]
    custom_objects = [type(step.op) for step in steps if step.shared] + activations
    by_name = {
        custom_object.__name__: custom_object
        for custom_object in custom_objects
        if hasattr(custom_object, "__name__")
    }
    custom_names = listing(dict.fromkeys(step.op.name for step in steps if step.shared))
    advice = "A custom layer needs a get_config() with all its arguments, and **kwargs."
    words = _vocabulary(model)
    # The added dot makes a line break at the very end of a word count too.
    if broken := [word for word in words if len(f"{word}.".splitlines()) > 1]:
        advice = (
            f"Keras's files take part of {listing(broken, 3)} in the vocabulary for a line break. "
            "Take such characters out of the text before adapt()."
        )
    try:
        with tempfile.TemporaryDirectory() as folder, preserving_random_state():
            path = Path(folder, "model.keras")
            model.save(path)
            # Safe mode guards against other people's files; this one was written just above.
            copy = keras.saving.load_model(path, by_name, compile=False, safe_mode=False)
        outputs = [run_model(version, network.graph, network.probe) for version in (model, copy)]
    except Exception as error:
        raise DiverseError(
            f"Keras cannot save and reload {custom_names} ({brief(error)}). {advice}"
        ) from error
    if not agree(network.graph, *outputs) or _vocabulary(copy) != words:
        raise DiverseError(f"Saved and reloaded, {custom_names} predicts differently. {advice}")
    return copy


def _vocabulary(model: keras.Model) -> list[str]:
    lookups = (layer for layer in layers_in(model) if isinstance(layer, keras.layers.StringLookup))
    return [str(word) for lookup in lookups for word in lookup.get_vocabulary()]
