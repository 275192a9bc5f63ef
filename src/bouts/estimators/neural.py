"""A scikit-learn multilayer perceptron, and the convolutional network of Troshin (2021)."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from bouts.core.errors import InputError, make_missing_extra_error
from bouts.core.parallel import run_in_subprocess
from bouts.core.settings import split_list
from bouts.estimators.base import FitResult, LibraryClassifier, TrainingSet, library_fit_context
from bouts.estimators.network import INPUT_TRANSFORMS, Layers, Network, Scaler, compute_logits

_BATCH_ROWS = 200
_MIN_UPDATES = 300  # so that a small training set still gets enough gradient steps
_MIN_SUBPROCESS_ROWS = 3000  # starting a subprocess takes about a second

Width = Annotated[int, Field(ge=1, le=4096)]
Widths = Annotated[tuple[Width, ...], BeforeValidator(split_list), Field(max_length=16)]


class _NeuralClassifier(LibraryClassifier):
    epochs: int = Field(default=40, ge=1, le=10_000)
    learning_rate: float = Field(default=0.001, gt=0, le=1)

    def get_epoch_count(self, row_count: int) -> int:
        return max(self.epochs, _MIN_UPDATES // -(-row_count // _BATCH_ROWS))


class MultilayerPerceptron(_NeuralClassifier):
    SEARCH_SPACE: ClassVar = {
        "hidden": "[32],[128],[64,32],[128,64]",
        "learning_rate": "0.0003..0.01:log",
        "penalty": "0.0001..3.0:log",
    }

    hidden: Widths = (64, 32)
    penalty: float = Field(default=0.01, ge=0)

    def fit_single_threaded(self, training_set: TrainingSet, seed: int) -> FitResult:
        if len(training_set.x) < _MIN_SUBPROCESS_ROWS:
            return self._train(training_set, seed)
        return run_in_subprocess(self._train_in_context, training_set, seed)

    def _train_in_context(self, training_set: TrainingSet, seed: int) -> FitResult:
        with library_fit_context():
            return self._train(training_set, seed)

    def _train(self, training_set: TrainingSet, seed: int) -> FitResult:
        from sklearn.neural_network import MLPClassifier

        x, labels, weights = training_set.x, training_set.labels, training_set.weights
        scaler = Scaler.fit_standard(x)
        epochs = self.get_epoch_count(len(x))
        model = MLPClassifier(
            self.hidden,
            alpha=self.penalty,
            learning_rate_init=self.learning_rate,
            max_iter=epochs,
            n_iter_no_change=epochs,
            random_state=seed,
        ).fit(scaler(x).astype(np.float32), labels, weights)
        if model.n_iter_ < epochs:  # scikit-learn catches Ctrl-C and stops early
            raise KeyboardInterrupt
        layers = list(zip(model.coefs_, model.intercepts_, strict=True))
        return FitResult(Network.from_layers(scaler, "plain", layers), None)


class ConvolutionalNetwork(_NeuralClassifier):
    """One convolution of width 2 along the features, without pooling, then a dense layer."""

    SEARCH_SPACE: ClassVar = {
        "filters": "8..64",
        "dense": "16..128",
        "learning_rate": "0.0003..0.01:log",
    }

    filters: Width = 32
    dense: Width = 32

    def fit_single_threaded(self, training_set: TrainingSet, seed: int) -> FitResult:
        x, labels, weights = training_set.x, training_set.labels, training_set.weights
        if x.shape[1] < 2:
            raise InputError(f"The classifier cnn needs two features or more, got {x.shape[1]}.")
        create_state, run_epoch = _build_trainer(self.learning_rate)
        rng = np.random.default_rng(seed)
        scaler = Scaler.fit_standard(x)
        shapes = (
            (2, self.filters),
            ((x.shape[1] - 1) * self.filters, self.dense),
            (self.dense, training_set.class_count),
        )
        layers = []
        for fan_in, fan_out in shapes:  # He initialisation
            initial_weights = rng.normal(0, (2 / fan_in) ** 0.5, (fan_in, fan_out))
            layers.append((initial_weights.astype(np.float32), np.zeros(fan_out, np.float32)))
        state = create_state(layers)
        data = scaler(x).astype(np.float32), labels.astype(np.int32), weights.astype(np.float32)
        batches_shape = -(-len(x) // _BATCH_ROWS), min(_BATCH_ROWS, len(x))
        for _ in range(self.get_epoch_count(len(x))):
            state = run_epoch(state, data, np.resize(rng.permutation(len(x)), batches_shape))
        return FitResult(Network.from_layers(scaler, "pairs", state[0]), None)


@cache
def _build_trainer(learning_rate: float) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return functions that create the Adam training state and run one epoch of batches."""
    try:
        import jax
        import optax
    except ImportError:
        raise make_missing_extra_error("Training the classifier cnn", "neural") from None
    adam = optax.adam(learning_rate)

    def compute_loss(layers: Layers, scaled: Any, labels: Any, weights: Any) -> Any:
        logits = compute_logits(INPUT_TRANSFORMS["pairs"](scaled), layers)
        return (weights * optax.softmax_cross_entropy_with_integer_labels(logits, labels)).mean()

    def run_epoch(state: Any, data: Any, batches: Any) -> Any:
        def run_batch(state: Any, rows: Any) -> tuple[Any, None]:
            gradients = jax.grad(compute_loss)(state[0], *(array[rows] for array in data))
            updates, optimizer_state = adam.update(gradients, state[1])
            return (optax.apply_updates(state[0], updates), optimizer_state), None

        return jax.lax.scan(run_batch, state, batches)[0]

    return lambda layers: (layers, adam.init(layers)), jax.jit(run_epoch)
