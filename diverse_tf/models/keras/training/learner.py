"""Run the user's model in training mode, as a pure function of its variables.

No variable is changed.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from diverse_tf.data.internals import global_seed, layers_in, loss_of_fit
from diverse_tf.errors import PASS_REFIT, DiverseError, brief
from diverse_tf.film.graph import small_maps
from diverse_tf.film.graph.copies import CONVOLUTIONS
from diverse_tf.film.graph.masks import mask_of, masked
from diverse_tf.film.graph.probe import agree, to_tensors
from diverse_tf.film.graph.steps import Graph, Step, replay
from diverse_tf.film.graph.strided import unstrided
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.training.initial import drawn, initialisers
from diverse_tf.models.keras.training.network import RetrainedNetwork, cut

Hidden = Sequence[tuple[Any, Any]]  # tensors with their masks, as `FilmNetwork.prefix` gives them

# A front that blows a row up by more than this, as a resizing does, is not worth keeping.
_MOST_GROWTH = 16


def check_trainable(model: keras.Model) -> None:
    """Refuse a model that has a custom training step, is not compiled, or is wholly frozen."""
    for name in ("train_step", "compute_loss_and_updates", "fit"):  # the second is JAX's
        default_method = getattr(keras.Model, name, None)
        if getattr(type(model), name, None) is not default_method or name in vars(model):
            raise DiverseError(
                f"{type(model).__name__} has its own {name}(), which a forecast cannot follow. "
                + PASS_REFIT
            )
    if getattr(model, "optimizer", None) is None or not getattr(model, "compiled", False):
        raise DiverseError(
            "The model is not compiled, so its recipe is unknown. Compile it with the optimizer "
            "and the loss that trained it; that keeps its weights. " + PASS_REFIT
        )
    if model.built and not model.trainable_variables:
        raise DiverseError("Every layer is frozen. Make those trainable that training changed.")


@dataclass(frozen=True, eq=False)
class Learner:
    """Computes the model's training loss for any values of its variables.

    Attributes:
        carried: the variables besides the trainable ones that a step updates: statistics and seeds.
        front: the frozen and deterministic steps, which are run once, ahead of training.
        initialisers: the initialisers of the `changing` weights.
        starts: the starting values of the pretrained weights, by each weight's id.
    """

    model: keras.Model
    graph: Graph
    carried: Sequence[keras.Variable]
    front: Collection[Step] = ()
    initialisers: Sequence[Any] = ()
    starts: Mapping[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, model: keras.Model, network: FilmNetwork, most_growth: float = _MOST_GROWTH
    ) -> "Learner":
        """Return the model's learner, with a frozen `front` split off where that is exact.

        A front that enlarges a row more than `most_growth` times is not split off, unless the
        inputs hold text.
        """
        graph = network.graph
        if len(graph.flat_outputs) > 1:
            raise DiverseError(f"A forecast needs a model with one output. {PASS_REFIT}")
        inputs = to_tensors(graph, network.probe)
        non_trainable = [*model.non_trainable_variables, global_seed()]
        try:
            with keras.StatelessScope() as scope:
                model(tree.pack_sequence_as(graph.inputs, inputs), training=True)
        except Exception as error:
            raise DiverseError(f"The model fails in training mode ({brief(error)}).") from error
        # The scope holds a value only for the variables that the call in training mode updated.
        carried = [
            variable for variable in non_trainable if scope.get_current_value(variable) is not None
        ]
        whole = cls(model, graph, carried)
        updated_ids = {id(variable) for variable in (*whole.trainable, *whole.carried)}
        updated_steps = [
            step
            for step in graph.steps
            if updated_ids & set(map(id, getattr(step.original, "variables", ())))
        ]
        # The front is every step that neither has an updated variable nor depends on one.
        shortened = replace(whole, front=set(graph.steps) - graph.ahead(updated_steps))
        learner = shortened if shortened._trains_as(whole, inputs, most_growth) else whole
        return replace(learner, initialisers=initialisers(graph, learner.changing))

    @cached_property
    def trainable(self) -> list[keras.Variable]:
        return self.model.trainable_variables

    @cached_property
    def changing(self) -> list[keras.Variable]:
        """The weights that make one run another model."""
        weights = set(map(id, self.model.weights))
        return self.trainable + [variable for variable in self.carried if id(variable) in weights]

    @cached_property
    def _named_seeds(self) -> dict[int, np.ndarray]:
        """The seeds that layers name. `Dropout(seed=1)` draws the same in every training."""
        return {
            id(variable): np.array([layer.seed, 0])
            for layer in layers_in(self.model)
            if isinstance(getattr(layer, "seed", None), int)
            for variable in filter(_is_seed, layer.non_trainable_variables)
        }

    @cached_property
    def convolves(self) -> bool:
        """Whether a step of training runs the backend's own convolution."""
        return any(
            isinstance(step.op, CONVOLUTIONS)
            and not (self.front and small_maps.trains_as_products(step))
            for step in self.graph.steps
            if step not in self.front
        )

    def network(self, network: FilmNetwork) -> RetrainedNetwork:
        """Return the network that predicts with retrained values of the `changing` weights."""
        # The graph runs copies of the user's layers, so find each changing weight's copies.
        copies: dict[int, dict[int, Any]] = {id(weight): {} for weight in self.changing}
        for step in self.graph.steps:
            originals = getattr(step.original, "weights", ())
            for original, copy in zip(originals, step.weights, strict=False):
                copies.get(id(original), {})[id(copy)] = copy
        changing = [[*by_id.values()] for by_id in copies.values()]
        return RetrainedNetwork.of(network, changing, self.front)

    def start(self, rng: np.random.Generator) -> tuple[list[Any], list[Any]]:
        """Return fresh values for the `trainable` and the `carried` variables, to start a refit.

        A weight is drawn from its initialiser, unless it is pretrained. A layer's random seed is
        drawn too, unless the layer names one.
        """
        pairs = zip(self.changing, self.initialisers, strict=True)
        fresh = {id(weight): drawn(initialiser, weight, rng) for weight, initialiser in pairs}
        fresh |= {**self.starts, **self._named_seeds}

        def value(variable: keras.Variable) -> Any:
            fallback = np.array([rng.integers(2**30), 0]) if _is_seed(variable) else variable.value
            return ops.convert_to_tensor(fresh.get(id(variable), fallback), variable.dtype)

        return [*map(value, self.trainable)], [*map(value, self.carried)]

    def loss(
        self,
        trainable: Sequence[Any],
        carried: Sequence[Any],
        batch: tuple[Hidden, Any, Any],
        training: bool = True,
    ) -> tuple[Any, list[Any]]:
        """Return the loss that `fit` minimises on a batch, and the `carried` values after it.

        The batch is (hidden, y, weights).
        """
        hidden, y, weights = batch
        with self._scope(trainable, carried) as scope, unstrided([self.model], backend.convolved):
            x, outputs = self._forward(hidden, training)
            loss = loss_of_fit(self.model, x, y, outputs, weights, training)
        return loss, [scope.get_current_value(variable) for variable in self.carried]

    def _scope(self, trainable: Sequence[Any], carried: Sequence[Any]) -> keras.StatelessScope:
        assigned = zip([*self.trainable, *self.carried], [*trainable, *carried], strict=True)
        frozen = [(variable, variable.value) for variable in self.model.non_trainable_variables]
        return keras.StatelessScope([*frozen, *assigned], collect_losses=True)

    def _forward(self, hidden: Hidden, training: bool) -> tuple[Any, Any]:
        """Return the model's input `x` and its outputs. With a front, `x` is None."""
        if not self.front:
            x = tree.pack_sequence_as(self.graph.inputs, [tensor for tensor, _ in hidden])
            return x, self.model(x, training=training)
        return None, _AsOneLayer(partial(self._behind_the_front, hidden, training))(hidden[0][0])

    def _behind_the_front(self, hidden: Hidden, training: bool) -> Any:
        """Run the steps after the frozen front on its output `hidden`, and return the outputs.

        They are run by the user's own layers, whose variables are the ones being trained.
        """

        def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if step.unfused:
                return args[0]  # the original has its activation
            if small_maps.trains_as_products(step):
                return small_maps.called(step.original, args[0])
            if not isinstance(layer := step.original, keras.Layer):
                return layer(*args, **kwargs)
            # A layer whose statistics or seed stay as they are is wired with training=False.
            state_ids = set(map(id, layer.non_trainable_variables))
            learns = not state_ids or not state_ids.isdisjoint(map(id, self.carried))
            return layer(*args, **kwargs | {"training": training and learns})

        _, crossing, rest = cut(self.graph, self.front)
        known = {value: masked(*pair) for value, pair in zip(crossing, hidden, strict=True)}
        outputs = replay(rest, known, self.graph.flat_outputs, call)
        return tree.pack_sequence_as(self.graph.outputs, outputs)

    def _trains_as(self, whole: "Learner", inputs: list[Any], most_growth: float) -> bool:
        """Return whether training may skip the `front`, judged on the sample `inputs`.

        The outputs and the layers' added losses must equal those of `whole`, the learner with no
        front. The front must also give a row for each input row, and unless the inputs hold text,
        enlarge it at most `most_growth` times.
        """
        graph = self.graph
        # A custom `compute_loss` may read the model's input, which is gone behind a front.
        has_default_loss = type(self.model).compute_loss is keras.Model.compute_loss
        if not self.front or not has_default_loss:
            return False
        front_steps, crossing, _ = cut(graph, self.front)
        tensors = replay(front_steps, dict(zip(graph.flat_inputs, inputs, strict=True)), crossing)
        if any(x is None or x.shape[:1] != inputs[0].shape[:1] for x in tensors):
            return False
        has_text = any(spec.dtype == "string" for spec in graph.flat_inputs)
        if _size(tensors) > most_growth * _size(inputs) and not has_text:
            return False

        def results(learner: Learner, hidden: list[Any]) -> list[np.ndarray]:
            with learner._scope(self.trainable, self.carried):
                outputs = learner._forward([(x, mask_of(x)) for x in hidden], True)[1]
                added = sum(ops.sum(loss) for loss in self.model.losses)
            return [ops.convert_to_numpy(x) for x in tree.flatten([outputs, added])]

        return agree(graph, results(whole, inputs), results(self, tensors))


class _AsOneLayer(keras.Layer):
    """Runs several layer calls inside one layer.

    A layer that is called on its own forgets the losses of its earlier call.
    """

    def __init__(self, run: Callable[[], Any]) -> None:
        super().__init__(name="behind_the_front", autocast=False)
        self.run = run
        self.built = True

    def call(self, tensor: Any) -> Any:
        return self.run()


def _is_seed(variable: keras.Variable) -> bool:
    return variable.shape == (2,) and "int" in variable.dtype


def _size(tensors: Sequence[Any]) -> int:
    return sum(int(np.prod(x.shape)) for x in tensors)
