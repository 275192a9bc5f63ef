"""`bouts.HMM`: a hidden Markov model on arrays, with hmmlearn's names where they exist.

Segmentation imports this module, and importing scikit-learn takes about a second. `HMM` therefore
implements the estimator protocol itself instead of inheriting from `BaseEstimator`.
"""

import inspect
from numbers import Integral
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from bouts.core.arrays import Floats, Ints
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.text import format_count
from bouts.estimators.hmm.baum_welch import (
    TrainingLimits,
    TrainingResult,
    estimate_chain,
    find_empty_states,
    fit_chain,
    fit_with_restarts,
    run_baum_welch,
)
from bouts.estimators.hmm.chain import MAX_LAG_STEPS, Chain, LaggedDecoder, pad_to_lanes
from bouts.estimators.hmm.emissions import FAMILIES, Emissions, FeatureTransform, PartGeometry
from bouts.estimators.hmm.families import Moments

if TYPE_CHECKING:
    from sklearn.utils import Tags

MAX_STATES = 256
ParameterValue = int | float | str | None

_PROBABILITIES = "probabilities"
_MAX_MAGNITUDE = 1e30  # its fourth power must fit in a float64
_EXTRA_STATE_COUNTS = 2  # how many state counts to try beyond the one with the lowest BIC


class HMM:
    """A hidden Markov model with the hmmlearn and scikit-learn interfaces.

    `X` has shape (n_steps, n_channels), and `lengths` divides its rows into sequences. As in
    hmmlearn, `lengths` replaces scikit-learn's `y`, so call `GridSearchCV.fit` with `X` alone.

    Parameters
    ----------
    n_states : int or "auto", default 2
        The number of states, up to 256. "auto" selects the number with the lowest BIC.
    emission : str, default "gaussian"
        The emission family:

        - "gaussian", "diagonal": a Gaussian with a full or diagonal covariance.
        - "conformal": a density of a point's distances to fitted spheres.
        - "conformal-2014": the published form of "conformal", which depends on the origin.
        - "rotor": a constant rotation of each 3-D point about a fitted centre.
        - "probabilities": `X` holds a classifier's probabilities, one column per state, and
          `fit` learns only the start and transition probabilities.
    n_iter : int, default 100
        The maximum number of Baum-Welch iterations.
    tol : float, default 0.01
        Training stops when an iteration changes the log-likelihood by less than this.
    n_init : int, default 8
        The number of initialisations. The best after a few iterations is trained further.
    max_states : int, default 12
        The maximum number of states for `n_states="auto"`.
    warm_start : bool, default False
        If True, `fit` continues from the current parameters, if there are any.
    random_state : int, optional
        The seed of `fit` and `sample`. NumPy's global generator is never used.

    Attributes
    ----------
    startprob_, transmat_, means_, covars_, geometry_
        The model's parameters; see each property.
    n_iter_ : int
        The number of iterations of the final training run.
    history_ : tuple of float
        The log-likelihood before each iteration. Not set for "probabilities".
    empty_states_ : ndarray of int
        The states with too few steps for a meaningful fit. Not set for "probabilities".
    bics_ : dict from int to float
        The BIC of each state count that had no empty state. Set only for `n_states="auto"`.

    Examples
    --------
    >>> import bouts
    >>> X = bouts.simulate_rotation().select("x", "y", "z").to_numpy()
    >>> model = bouts.HMM(2, "rotor", random_state=0).fit(X)
    >>> model
    HMM(n_states=2, emission='rotor', random_state=0)
    >>> sorted(set(model.predict(X).tolist()))
    [0, 1]
    """

    chain_: Chain | None = None
    emissions_: Emissions | None = None
    n_iter_: int
    history_: tuple[float, ...]
    empty_states_: Ints
    bics_: dict[int, float]

    def __init__(
        self,
        n_states: int | Literal["auto"] = 2,
        emission: str = "gaussian",
        *,
        n_iter: int = 100,
        tol: float = 1e-2,
        n_init: int = 8,
        max_states: int = 12,
        warm_start: bool = False,
        random_state: int | None = None,
    ) -> None:
        self.n_states = n_states
        self.emission = emission
        self.n_iter = n_iter
        self.tol = tol
        self.n_init = n_init
        self.max_states = max_states
        self.warm_start = warm_start
        self.random_state = random_state

    def __repr__(self) -> str:
        signature = inspect.signature(type(self))
        arguments = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if name in ("n_states", "emission") or value != signature.parameters[name].default
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def __sklearn_is_fitted__(self) -> bool:
        return self.chain_ is not None

    def get_params(self, deep: bool = True) -> dict[str, ParameterValue]:
        """Return the constructor's parameters.

        Parameters
        ----------
        deep : bool, default True
            Ignored, because no parameter is an estimator.

        Returns
        -------
        dict
            The value of each parameter, by name.

        Examples
        --------
        >>> import bouts
        >>> bouts.HMM(3).get_params()["n_states"]
        3
        """
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: ParameterValue) -> Self:
        """Set constructor parameters. The next `fit` validates their values.

        Parameters
        ----------
        **params
            New values, by parameter name.

        Returns
        -------
        HMM
            This model.

        Raises
        ------
        InputError
            If a name is not a parameter.

        Examples
        --------
        >>> import bouts
        >>> bouts.HMM().set_params(n_states=3, n_iter=20)
        HMM(n_states=3, emission='gaussian', n_iter=20)
        """
        valid_names = list(self.get_params())
        for name in params:
            if name not in valid_names:
                raise make_unknown_name_error("parameter", name, valid_names)
        vars(self).update(params)
        return self

    @classmethod
    def from_parameters(
        cls,
        startprob: ArrayLike,
        transmat: ArrayLike,
        means: ArrayLike | None = None,
        covars: ArrayLike | None = None,
        **settings: ParameterValue,
    ) -> Self:
        """Create a fitted model from its parameters. `fit` continues from them.

        Parameters
        ----------
        startprob : array-like of shape (n_states,)
            The initial state probabilities.
        transmat : array-like of shape (n_states, n_states)
            The transition probabilities. Each row sums to 1.
        means : array-like of shape (n_states, n_channels), optional
            The Gaussian means. Without them, the emission is "probabilities".
        covars : array-like, optional
            A covariance matrix, or its diagonal, for each state. Required with `means`.
        **settings
            Other constructor parameters, such as `n_iter`.

        Returns
        -------
        HMM
            A model with `warm_start=True`, unless `settings` overrides it.

        Raises
        ------
        InputError
            If the shapes do not match, or a probability, covariance or setting is invalid.

        Examples
        --------
        >>> import bouts
        >>> transmat = [[0.9, 0.1], [0.1, 0.9]]
        >>> bouts.HMM.from_parameters([0.5, 0.5], transmat, [[0], [5]], [[1], [1]])
        HMM(n_states=2, emission='diagonal', warm_start=True)
        """
        try:
            chain = Chain.parse(np.asarray(startprob), np.asarray(transmat))
        except ValueError as error:
            raise InputError(f"startprob or transmat is invalid: {error}.") from None
        if means is None:
            return cls.from_components(chain, None, _PROBABILITIES, **settings)
        mean, covariance = np.array(means, float), np.array(covars, float)
        is_diagonal = covariance.shape == mean.shape
        if mean.shape[:-1] != (chain.state_count,) or (
            not is_diagonal and covariance.shape != (*mean.shape, mean.shape[-1])
        ):
            raise InputError(
                f"means must have the shape ({chain.state_count}, channels), and covars must "
                f"match it; got {mean.shape} and {covariance.shape}."
            )
        min_variance = (covariance if is_diagonal else np.linalg.eigvalsh(covariance)).min()
        if not (min_variance > 0 and np.isfinite(mean).all() and np.isfinite(covariance).all()):
            raise InputError("means must be finite, and covars positive definite.")
        emission = "diagonal" if is_diagonal else "gaussian"
        origin = mean.mean(axis=0)
        scale = np.sqrt((covariance if is_diagonal else covariance.diagonal(0, 1, 2)).mean(axis=0))
        mean = (mean - origin) / scale
        moments = (
            Moments(mean[..., None], (covariance / scale**2)[..., None, None])
            if is_diagonal
            else Moments(mean[:, None], (covariance / np.outer(scale, scale))[:, None])
        )
        transform = FeatureTransform(FAMILIES[emission], origin, scale)
        emissions = Emissions.from_moments(transform, moments, min_variance=0)
        return cls.from_components(chain, emissions, emission, **settings)

    @classmethod
    def from_components(
        cls, chain: Chain, emissions: Emissions | None, emission: str, **settings: ParameterValue
    ) -> Self:
        """Wrap a fitted chain and emissions, as loaded from a model file. For internal use."""
        model = cls(chain.state_count, emission, warm_start=True).set_params(**settings)
        model._validate_parameters()
        model.chain_, model.emissions_ = chain, emissions
        return model

    def fit(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Self:
        """Estimate the parameters by Baum-Welch.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_channels)
            The observations. A one-dimensional array is one channel.
        lengths : array-like of int, optional
            The length of each sequence in `X`. By default, `X` is one sequence.

        Returns
        -------
        HMM
            This model.

        Raises
        ------
        InputError
            If a parameter is invalid, `X` is not finite or has too few steps, `lengths` does
            not sum to `n_steps`, or `n_states` or `emission` changed before a warm start.

        Examples
        --------
        >>> import bouts
        >>> model = bouts.HMM(2, random_state=0).fit([1.1, 0.9] * 10 + [5.1, 4.9] * 10)
        >>> sorted(model.means_.round(1).tolist())
        [[1.0], [5.0]]
        """
        self._validate_parameters()
        if self.warm_start:
            self._validate_warm_start()
        else:
            for name in ("chain_", "emissions_", "n_iter_", "history_", "empty_states_", "bics_"):
                vars(self).pop(name, None)
        x, boundaries = self._validate_input(X, lengths)
        limits = TrainingLimits(self.n_iter, self.tol, self.n_init)
        if self.emission == _PROBABILITIES:
            state_count = x.shape[1]
            chain = self.chain_ or estimate_chain(
                np.ones(state_count), np.eye(state_count) + 1 / state_count
            )
            log_densities = self._compute_log_densities(x, boundaries)
            self.chain_, self.n_iter_ = fit_chain(log_densities, boundaries, chain, limits)
            return self
        if self.chain_ and self.emissions_:
            observations = self.emissions_.transform.apply(x, boundaries)
            initial = TrainingResult(self.chain_, self.emissions_, np.empty(0))
            return self._store_result(run_baum_welch(observations, initial, limits))
        return self._store_result(self._fit_new_model(x, boundaries, limits))

    def _fit_new_model(self, x: Floats, boundaries: Ints, limits: TrainingLimits) -> TrainingResult:
        family = FAMILIES[self.emission]
        usable_steps = int((np.diff(boundaries) - family.lookback_steps).clip(0).sum())
        # A state needs more steps than it has coordinates, or it fits them exactly.
        steps_per_state = family.get_part_size(x.shape[1]) + 1
        min_states = 1 if self.n_states == "auto" else self.n_states
        if usable_steps < steps_per_state * min_states:
            lookback = family.lookback_steps
            suffix = f", excluding the first {lookback} of a sequence" if lookback else ""
            raise InputError(
                f"{format_count(min_states, 'state')} of {self.emission} emissions cannot be "
                f"fitted to {format_count(usable_steps, 'step')}: "
                f"each needs {steps_per_state}{suffix}."
            )
        transform = FeatureTransform.fit(x, family)

        def fit_states(state_count: int) -> TrainingResult:
            return fit_with_restarts(
                x, boundaries, transform, state_count, limits, self.random_state
            )

        if self.n_states != "auto":
            return fit_states(self.n_states)
        results: dict[int, TrainingResult] = {}
        self.bics_ = {}
        for state_count in range(1, min(self.max_states, usable_steps // steps_per_state) + 1):
            results[state_count] = result = fit_states(state_count)
            if state_count == 1 or not find_empty_states(result).any():
                self.bics_[state_count] = self._store_result(result).bic(x, np.diff(boundaries))
            best_count = min(self.bics_, key=self.bics_.__getitem__)
            if state_count - best_count >= _EXTRA_STATE_COUNTS:
                break
        return results[best_count]

    def score(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Compute the log-likelihood of `X`.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_channels)
            The observations.
        lengths : array-like of int, optional
            The length of each sequence in `X`. By default, `X` is one sequence.

        Returns
        -------
        float
            The total over all sequences. Conformal and rotor densities are not normalised, so
            their scores are comparable only within one emission family.

        Examples
        --------
        >>> import bouts
        >>> transmat = [[0.9, 0.1], [0.1, 0.9]]
        >>> model = bouts.HMM.from_parameters([0.5, 0.5], transmat, [[0], [5]], [[1], [1]])
        >>> round(model.score([0, 0, 5]), 2)
        -5.86
        """
        x, boundaries = self._validate_input(X, lengths)
        return self._chain.filter(self._compute_log_densities(x, boundaries), boundaries)

    def bic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Compute the Bayesian information criterion of `X`.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_channels)
            The observations.
        lengths : array-like of int, optional
            The length of each sequence in `X`. By default, `X` is one sequence.

        Returns
        -------
        float
            The BIC. Lower is better.

        Examples
        --------
        >>> import bouts
        >>> transmat = [[0.9, 0.1], [0.1, 0.9]]
        >>> model = bouts.HMM.from_parameters([0.5, 0.5], transmat, [[0], [5]], [[1], [1]])
        >>> round(model.bic([0, 0, 5]), 1)
        19.4
        """
        emission_parameter_count = self.emissions_.count_parameters() if self.emissions_ else 0
        parameter_count = self._chain.state_count**2 - 1 + emission_parameter_count
        return float(parameter_count * np.log(np.shape(X)[0]) - 2 * self.score(X, lengths))

    def decode(self, X: ArrayLike, lengths: ArrayLike | None = None) -> tuple[float, Ints]:
        """Find the most likely state path by the Viterbi algorithm.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_channels)
            The observations.
        lengths : array-like of int, optional
            The length of each sequence in `X`. By default, `X` is one sequence.

        Returns
        -------
        log_probability : float
            The joint log probability of the path and `X`.
        path : ndarray of shape (n_steps,)
            The state of each step.

        Examples
        --------
        >>> import bouts
        >>> transmat = [[0.9, 0.1], [0.1, 0.9]]
        >>> model = bouts.HMM.from_parameters([0.5, 0.5], transmat, [[0], [5]], [[1], [1]])
        >>> log_probability, path = model.decode([0, 0, 5])
        >>> round(log_probability, 2), path.tolist()
        (-5.86, [0, 0, 1])
        """
        x, boundaries = self._validate_input(X, lengths)
        return self._chain.find_best_path(self._compute_log_densities(x, boundaries), boundaries)

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Ints:
        """Return the Viterbi path of `X`.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_channels)
            The observations.
        lengths : array-like of int, optional
            The length of each sequence in `X`. By default, `X` is one sequence.

        Returns
        -------
        ndarray of shape (n_steps,)
            The state of each step.

        Examples
        --------
        >>> import bouts
        >>> transmat = [[0.9, 0.1], [0.1, 0.9]]
        >>> model = bouts.HMM.from_parameters([0.5, 0.5], transmat, [[0], [5]], [[1], [1]])
        >>> model.predict([0, 0, 5]).tolist()
        [0, 0, 1]
        """
        return self.decode(X, lengths)[1]

    def predict_proba(
        self, X: ArrayLike, lengths: ArrayLike | None = None, lag: int | None = None
    ) -> Floats:
        """Compute the posterior probability of each state at each step.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_channels)
            The observations.
        lengths : array-like of int, optional
            The length of each sequence in `X`. By default, `X` is one sequence.
        lag : int, optional
            Condition each step on only this many later steps, up to 1,000; 0 is the forward
            filter. By default, on the complete sequence.

        Returns
        -------
        ndarray of shape (n_steps, n_states)
            The probabilities.

        Examples
        --------
        >>> import bouts
        >>> transmat = [[0.9, 0.1], [0.1, 0.9]]
        >>> model = bouts.HMM.from_parameters([0.5, 0.5], transmat, [[0], [5]], [[1], [1]])
        >>> model.predict_proba([0, 2.5], lag=0).round(2).tolist()
        [[1.0, 0.0], [0.9, 0.1]]
        """
        x, boundaries = self._validate_input(X, lengths)
        chain, table = self._chain, self._compute_log_densities(x, boundaries)
        chain.filter(table, boundaries)
        if lag is not None:
            _validate_count("lag", lag, 0, MAX_LAG_STEPS)
            return chain.smooth_lagged(table, boundaries, lag, len(table))
        chain.smooth(table, boundaries)
        return table[:, : chain.state_count]

    def stream(self, lag: int = 0) -> "StateStream":
        """Create a stream that decodes one sequence incrementally.

        Parameters
        ----------
        lag : int, default 0
            The number of later steps to wait for before returning a step, up to 1,000.

        Returns
        -------
        StateStream
            A stream whose results equal those of `predict_proba` with the same `lag`.

        Examples
        --------
        >>> import bouts
        >>> transmat = [[0.9, 0.1], [0.1, 0.9]]
        >>> model = bouts.HMM.from_parameters([0.5, 0.5], transmat, [[0], [5]], [[1], [1]])
        >>> stream = model.stream(lag=1)
        >>> len(stream.push([[0], [0], [5]])), len(stream.close())
        (2, 1)
        """
        _validate_count("lag", lag, 0, MAX_LAG_STEPS)
        return StateStream(self, lag)

    def sample(self, n_samples: int, random_state: int | None = None) -> tuple[Floats, Ints]:
        """Draw one sequence from the model.

        Parameters
        ----------
        n_samples : int
            The number of steps.
        random_state : int, optional
            The seed. By default, the model's `random_state`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_channels)
            The observations.
        path : ndarray of shape (n_samples,)
            The state of each step.

        Raises
        ------
        InputError
            If the emission is conformal or "probabilities", which cannot be sampled.

        Examples
        --------
        >>> import bouts
        >>> transmat = [[0.9, 0.1], [0.1, 0.9]]
        >>> model = bouts.HMM.from_parameters([0.5, 0.5], transmat, [[0], [5]], [[1], [1]])
        >>> X, path = model.sample(10, random_state=0)
        >>> X.shape, path.shape
        ((10, 1), (10,))
        """
        _validate_count("n_samples", n_samples, 1, 10**9)
        rng = np.random.default_rng(self.random_state if random_state is None else random_state)
        path = self._chain.sample(n_samples, rng)
        transform, moments = self._emissions.transform, self._emissions.moments
        points = transform.family.sample(moments, path, rng)
        return points.reshape(n_samples, -1) * transform.scale + transform.origin, path

    @property
    def startprob_(self) -> Floats:
        """The initial state probabilities, of shape (n_states,)."""
        return self._chain.start

    @property
    def transmat_(self) -> Floats:
        """The transition probabilities from row to column, of shape (n_states, n_states)."""
        return self._chain.transitions

    @property
    def means_(self) -> Floats:
        """The channel means of each state, of shape (n_states, n_channels)."""
        return self._emissions.compute_means()

    @property
    def covars_(self) -> Floats:
        """The covariances, of shape (n_states, n_channels, n_channels) for every emission."""
        return self._emissions.compute_covariances()

    @property
    def geometry_(self) -> list[list[PartGeometry]]:
        """The `centre`, `radius`, `axis` and `step_rad` by state and point; None if undefined."""
        return self._emissions.compute_geometry()

    @property
    def _chain(self) -> Chain:
        if self.chain_ is None:
            raise InputError("This HMM is not fitted. Call fit first.")
        return self.chain_

    @property
    def _emissions(self) -> Emissions:
        if self._chain and self.emissions_ is None:
            raise InputError("An HMM with emission='probabilities' has no emission parameters.")
        assert self.emissions_ is not None
        return self.emissions_

    def _store_result(self, result: TrainingResult) -> Self:
        self.chain_ = result.chain
        self.emissions_ = result.emissions
        self.history_ = result.history
        self.n_iter_ = len(result.history)
        self.empty_states_ = np.flatnonzero(find_empty_states(result))
        return self

    def _compute_log_densities(self, x: Floats, boundaries: Ints) -> Floats:
        if self.emissions_ is None:
            return pad_to_lanes(np.log(np.maximum(x, 1e-300)))
        return self.emissions_.compute_log_densities(self.emissions_.transform.apply(x, boundaries))

    def _validate_parameters(self) -> None:
        emission_names = [*FAMILIES, _PROBABILITIES]
        if self.emission not in emission_names:
            raise make_unknown_name_error("emission", str(self.emission), emission_names)
        if self.n_states == "auto":
            _validate_count("max_states", self.max_states, 1, MAX_STATES)
        else:
            _validate_count("n_states", self.n_states, 1, MAX_STATES)
        _validate_count("n_iter", self.n_iter, 1, 10**6)
        _validate_count("n_init", self.n_init, 1, 10**4)

    def _validate_warm_start(self) -> None:
        if self.chain_ is None:
            return
        fitted_family = self.emissions_.transform.family if self.emissions_ else None
        has_same_family = type(fitted_family) is type(FAMILIES.get(self.emission))
        if not has_same_family or self.n_states not in ("auto", self.chain_.state_count):
            raise InputError(
                f"n_states={self.n_states!r} and emission={self.emission!r} do not match the "
                "fitted model. Set warm_start=False to fit a new one."
            )

    def _validate_input(self, X: ArrayLike, lengths: ArrayLike | None) -> tuple[Floats, Ints]:
        """Return `X` as a float64 matrix, and the boundaries of its non-empty sequences."""
        x = np.require(X, np.float64, ["C", "W"])
        x = x[:, None] if x.ndim == 1 else x
        if x.ndim != 2 or not x.size:
            raise InputError(f"X must have the shape (steps, channels), but has {x.shape}.")
        if not (x.min() > -_MAX_MAGNITUDE and x.max() < _MAX_MAGNITUDE):
            row = np.flatnonzero(~(np.abs(x) < _MAX_MAGNITUDE).all(axis=1))[0]
            raise InputError(
                f"Row {row} of X is NaN or exceeds {_MAX_MAGNITUDE:g} in magnitude. Remove such "
                "rows, and end a sequence there with lengths."
            )
        expected_columns = x.shape[1]
        if self.emissions_:
            expected_columns = len(self.emissions_.transform.scale)
        elif self.chain_ or self.emission == _PROBABILITIES:
            if self.chain_:
                expected_columns = self.chain_.state_count
            elif self.n_states != "auto":
                expected_columns = self.n_states
            if x.min() < 0:
                raise InputError("X must hold probabilities, but has a negative value.")
        if x.shape[1] != expected_columns:
            raise InputError(
                f"X has {format_count(x.shape[1], 'column')}, "
                f"but the model expects {expected_columns}."
            )
        sizes = np.asarray([len(x)] if lengths is None else lengths)
        if sizes.ndim != 1 or sizes.sum() != len(x) or sizes.min() < 0 or (sizes % 1).any():
            raise InputError(f"lengths must be counts that add up to the {len(x):,} rows of X.")
        return x, np.append(0, sizes[sizes > 0].astype(np.int64).cumsum())


class StateStream:
    """Decodes one sequence incrementally. Create it with `HMM.stream`.

    The results equal those of `HMM.predict_proba` with the same `lag`.
    """

    def __init__(self, model: HMM, lag: int) -> None:
        self._model = model
        self._decoder = LaggedDecoder(model._chain, lag)
        self._lookback_steps = (
            model.emissions_.transform.family.lookback_steps if model.emissions_ else 0
        )
        self._lookback_rows: list[Floats] = []

    def push(self, X: ArrayLike) -> Floats:
        """Add steps to the sequence.

        Parameters
        ----------
        X : array-like of shape (n_channels,) or (n_steps, n_channels)
            One step, or several.

        Returns
        -------
        ndarray of shape (n_final_steps, n_states)
            The probabilities of the steps that now have `lag` later steps.
        """
        chunk = self._model._validate_input(np.atleast_2d(X), None)[0]
        x = np.concatenate([*self._lookback_rows, chunk])
        self._lookback_rows = [x[max(len(x) - self._lookback_steps, 0) :]]
        table = self._model._compute_log_densities(x, np.array([0, len(x)]))
        log_densities = table[-len(chunk) :, : self._model._chain.state_count]
        return self._decoder.push(
            np.exp(log_densities - log_densities.max(axis=1, keepdims=True)) + 1e-300
        )

    def close(self) -> Floats:
        """End the sequence. A later `push` starts a new one.

        Returns
        -------
        ndarray of shape (n_remaining_steps, n_states)
            The probabilities of the buffered steps.
        """
        self._lookback_rows = []
        return self._decoder.push(np.empty((0, self._model._chain.state_count)), is_last=True)


def _validate_count(name: str, value: object, minimum: int, maximum: int) -> None:
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InputError(f"{name} must be an integer from {minimum} to {maximum:,}, not {value!r}.")
