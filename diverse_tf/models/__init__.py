"""This package holds the interfaces to a model, and an adapter for each library."""

from diverse_tf.models.files import ModelFiles
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.model import Model
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.registry import register
from diverse_tf.models.retrainer import Retrainer

__all__ = ["Knobs", "Model", "ModelFiles", "Refitting", "Retrainer", "register"]
