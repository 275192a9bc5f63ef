"""Feature scaling and dense layers: the predictor of linear models and neural networks."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from bouts.core.arrays import Array, Floats, apply_softmax, validate_floats

# Transforms from the scaled features to the first layer's input. A model file stores the key.
INPUT_TRANSFORMS: dict[str, Callable[[Floats], Floats]] = {
    "plain": lambda scaled: scaled,
    "squares": lambda scaled: np.hstack([scaled, scaled * scaled]),
    "clipped": lambda scaled: scaled.clip(0, 1),
    "binary": lambda scaled: (scaled > 0).astype(float),
    # Pairs of adjacent features, which make the first layer a convolution of width 2.
    "pairs": lambda scaled: scaled[:, np.arange(scaled.shape[1] - 1)[:, None] + np.arange(2)],
}
_BATCH_ROWS = 2048

Layers = list[tuple[Floats, Floats]]


class Scaler(NamedTuple):
    """An affine feature scaler. It is fitted with the classifier, and so inside the fold."""

    centre: Floats
    scale: Floats

    @classmethod
    def fit_standard(cls, x: Floats) -> Self:
        std = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0, dtype=float), 1.0)
        return cls(x.mean(axis=0, dtype=float), std)

    @classmethod
    def fit_min_max(cls, x: Floats) -> Self:
        minimum = x.min(axis=0).astype(float)
        maximum = x.max(axis=0).astype(float)
        return cls(minimum, np.where(maximum > minimum, maximum - minimum, 1.0))

    def __call__(self, x: Floats) -> Floats:
        return (x - self.centre) / self.scale

    def apply_in_batches(
        self, x: Floats, predict: Callable[[Floats], Floats], batch_rows: int = _BATCH_ROWS
    ) -> Floats:
        """Return `predict(self(x))`, with working memory bounded by `batch_rows`."""
        batch_rows = max(batch_rows, 1)
        starts = range(0, max(len(x), 1), batch_rows)  # an empty `x` is one empty batch
        return np.concatenate([predict(self(x[start : start + batch_rows])) for start in starts])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], feature_count: int) -> Self:
        centre, scale = (validate_floats(arrays[name], feature_count) for name in cls._fields)
        if scale.min() <= 0:
            raise ValueError("a feature's scale is not positive")
        return cls(centre, scale)


def compute_logits(inputs: Floats, layers: Layers) -> Floats:
    """Return the class logits, with ReLU between layers. Also accepts JAX arrays."""
    for weights, biases in layers[:-1]:
        inputs = (inputs @ weights + biases).clip(0)
        inputs = inputs.reshape(len(inputs), int(np.prod(inputs.shape[1:])))
    return inputs @ layers[-1][0] + layers[-1][1]


class Network(NamedTuple):
    """A scaler, a key of `INPUT_TRANSFORMS`, and the (weights, biases) of each layer."""

    scaler: Scaler
    input_transform: str
    layers: Layers

    @classmethod
    def from_layers(cls, scaler: Scaler, input_transform: str, layers: Layers) -> Self:
        """Build a network. A binary model's single logit is expanded to one logit per class."""
        *hidden, (weights, biases) = (
            (np.array(layer_weights, float, order="C"), np.array(layer_biases, float))
            for layer_weights, layer_biases in layers
        )
        if len(biases) == 1:
            weights = np.pad(weights, ((0, 0), (1, 0)))
            biases = np.append(0, biases)
        return cls(scaler, input_transform, [*hidden, (weights, biases)])

    def predict_probabilities(self, x: Floats) -> Floats:
        input_transform = INPUT_TRANSFORMS[self.input_transform]
        return self.scaler.apply_in_batches(
            x, lambda scaled: apply_softmax(compute_logits(input_transform(scaled), self.layers))
        )

    def to_arrays(self) -> dict[str, Array]:
        arrays = self.scaler._asdict() | {"front": np.array(self.input_transform)}
        for index, (weights, biases) in enumerate(self.layers):
            arrays |= {f"weights{index}": weights, f"biases{index}": biases}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], feature_count: int, class_count: int) -> Self:
        layers: Layers = []
        while f"weights{len(layers)}" in arrays or not layers:
            weights = validate_floats(arrays[f"weights{len(layers)}"], None, None)
            layers.append(
                (weights, validate_floats(arrays[f"biases{len(layers)}"], len(weights.T)))
            )
        network = cls(Scaler.from_arrays(arrays, feature_count), str(arrays["front"]), layers)
        if network.predict_probabilities(np.zeros((1, feature_count))).shape != (1, class_count):
            raise ValueError("the size of the output layer does not match the class count")
        return network
