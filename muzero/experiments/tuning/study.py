"""The trials so far, in study.json, and Optuna's choice of the next."""

import warnings
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from muzero.config.loading import dotted
from muzero.core.errors import UserError
from muzero.core.files import check_version, read_json, read_toml, write_json
from muzero.core.settings import Settings
from muzero.experiments.spec.plan import fingerprint
from muzero.experiments.tuning.space import Space

FORMAT_VERSION = 2
_RANDOM_TRIALS = 5
_TRIALS_BEFORE_PRUNING = 3


class Trial(Settings):
    values: dict[str, Any]
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    score: float | None = None
    curve: list[float] = Field(default_factory=list)  # the mean of its evaluations so far
    error: str = ""
    inputs: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_scored(self) -> Self:
        if self.state == "complete" and self.score is None:
            raise ValueError("a complete trial has no score")
        return self


class _Stored(Settings):
    format_version: int
    space: str
    trials: list[Trial]


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise UserError("tuning needs Optuna: pip install optuna") from None
    return optuna


class Study:
    """Optuna keeps nothing here: each question is put to a new study, made from the trials."""

    def __init__(self, path: Path, space: Space) -> None:
        self.path, self.space, self.optuna = path, space, _optuna()
        s = space.settings
        # Not the resolved config, which a later release may retune. Its trials are then stale.
        start = read_toml(Path(space.preset)) if Path(space.preset).is_file() else s.preset
        self.identity = fingerprint(
            start, dotted(s.set), space.envs, space.ranges, s.seeds, s.objective, s.scale
        )
        self.trials: list[Trial] = self._read() if path.exists() else []

    def _read(self) -> list[Trial]:
        advice = "Finished runs are kept, so remove it to start the search again, or change --out"
        try:
            values = read_json(self.path)
            version = values.get("format_version") if isinstance(values, dict) else None
            check_version(version or FORMAT_VERSION, FORMAT_VERSION, self.path)
            stored = _Stored.parse(values)
        except UserError as error:
            cause = str(error).removeprefix(f"{self.path} is damaged: ")
            raise UserError(f"the study {self.path} is damaged ({cause}). {advice}") from None
        # Version 1 hashed the resolved config, which cannot be told again.
        if stored.format_version > 1 and stored.space != self.identity:
            raise UserError(
                f"{self.path} was made with other ranges, seeds or settings. Only trials, prune, "
                "confirm_seeds, measure and slurm may change. Choose another folder with --out"
            )
        try:
            self.trials = stored.trials
            self._rebuilt()
        except (KeyError, ValueError, TypeError) as error:
            raise UserError(f"the study {self.path} is damaged ({error!r}). {advice}") from None
        return stored.trials

    def update(self, number: int, **changes: Any) -> None:
        self.trials[number] = self.trials[number].model_copy(update=changes)
        self._save()

    def _save(self) -> None:
        stored = _Stored(format_version=FORMAT_VERSION, space=self.identity, trials=self.trials)
        write_json(self.path, stored.model_dump())

    @property
    def _distributions(self) -> dict[str, Any]:
        """A choice is its index, since Optuna's own must be plain values."""
        kinds, found = self.optuna.distributions, {}
        for key, values in self.space.ranges.items():
            if isinstance(values, list):
                found[key] = kinds.CategoricalDistribution(list(range(len(values))))
            else:
                whole = self.space.is_whole(key, values)
                kind = kinds.IntDistribution if whole else kinds.FloatDistribution
                found[key] = kind(values.low, values.high, log=values.log)
        return found

    def _frozen(self, trial: Trial) -> Any:
        states, ranges = self.optuna.trial.TrialState, self.space.ranges
        return self.optuna.trial.create_trial(
            state={"complete": states.COMPLETE, "running": states.RUNNING}.get(
                trial.state, states.PRUNED
            ),
            value=trial.score if trial.state == "complete" else None,
            params={
                key: values.index(trial.values[key])
                if isinstance(values, list)
                else trial.values[key]
                for key, values in ranges.items()
            },
            distributions=self._distributions,
            intermediate_values=dict(enumerate(trial.curve)),
        )

    def _rebuilt(self) -> Any:
        """A failed trial counts as pruned, so that the sampler keeps away from it."""
        optuna, verbosity = self.optuna, self.optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                seed=len(self.trials), n_startup_trials=_RANDOM_TRIALS, constant_liar=True
            )
            study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        study.add_trials(list(map(self._frozen, self.trials)))
        return study

    def ask(self) -> int:
        """Add a trial, and give its number."""
        drawn, ranges = self._rebuilt().ask(self._distributions).params, self.space.ranges
        values = {k: v[drawn[k]] if isinstance(v, list) else drawn[k] for k, v in ranges.items()}
        self.trials.append(Trial(values=values))
        self._save()
        return len(self.trials) - 1

    def should_prune(self, number: int, curve: list[float], warmup: int) -> bool:
        """By the median rule, once a trial has `warmup` evaluations."""
        pruner = self.optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, warmup)
        trial = self._frozen(self.trials[number].model_copy(update={"curve": curve}))
        return bool(pruner.prune(self._rebuilt(), trial))

    def best(self) -> int | None:
        complete = [i for i, trial in enumerate(self.trials) if trial.state == "complete"]
        return max(complete, key=lambda i: self.trials[i].score or 0, default=None)
