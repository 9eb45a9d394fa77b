"""Optuna's tree-structured Parzen estimator (TPE) over categorical parameters."""

from __future__ import annotations

import warnings
from collections.abc import Mapping


class Surrogate:
    """Suggests an index below each parameter's size, and learns from the scores of its trials."""

    def __init__(
        self, sizes: Mapping[str, int], *, multivariate: bool, startup: int, seed: int
    ) -> None:
        import optuna

        self._create_trial = optuna.trial.create_trial
        self._space: dict[str, optuna.distributions.BaseDistribution] = {
            name: optuna.distributions.CategoricalDistribution(range(size))
            for name, size in sizes.items()
        }
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            with warnings.catch_warnings(
                action="ignore", category=optuna.exceptions.ExperimentalWarning
            ):
                sampler = optuna.samplers.TPESampler(
                    seed=seed, multivariate=multivariate, n_startup_trials=startup
                )
            self._study = optuna.create_study(direction="maximize", sampler=sampler)
        finally:
            optuna.logging.set_verbosity(verbosity)

    def ask(self) -> dict[str, int]:
        self._trial = self._study.ask(self._space)
        return {name: self._trial.params[name] for name in self._space}

    def tell(self, score: float) -> None:
        """Record the score of the latest suggestion."""
        self._study.tell(self._trial, score)

    def observe(self, choices: dict[str, int], score: float) -> None:
        """Record a score for choices that were not suggested."""
        self._study.add_trial(
            self._create_trial(params=choices, distributions=self._space, value=score)
        )
