"""Making the datasets that an experiment describes."""

import copy
import shutil
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from muzero.api.record import fields_of, record, writer_for
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config, presets
from muzero.core.errors import UserError, unknown
from muzero.core.files import PARTIAL_SUFFIX, locked, writing
from muzero.core.progress import say
from muzero.core.types import Outcome
from muzero.envs.host.contract import HostEpisode, HostTask
from muzero.envs.simulators import require_zero_sum
from muzero.evaluation.episodes import Turn
from muzero.experiments.spec.plan import Recipe, fingerprint
from muzero.runs.storage.folder import RunFolder
from muzero.runs.train import train


def missing(datasets: Mapping[str, Recipe]) -> list[str]:
    for name, recipe in datasets.items():
        if (out := Path(name)).is_absolute() or ".." in out.parts or name.startswith("~"):
            raise UserError(f"the dataset {name} must lie below the working directory")
        if recipe.preset.lower() not in presets():
            raise unknown("preset", recipe.preset, presets())
    return [name for name in datasets if not Path(name).exists()]


def _log_training(recipe: Recipe, out: Path) -> None:
    config = load_config(recipe.preset, recipe.set)
    with closing(make_trainer(config)) as trainer:
        task, going = trainer.task, dict[HostEpisode, tuple[list[Any], list[Turn]]]()
        if not isinstance(task, HostTask) or config.collect.processes or config.is_offline:
            raise UserError(
                "episodes = 'training' needs an environment that runs in Python, in one process"
            )
        require_zero_sum(task, "a dataset")
        advance = task.real_step or HostEpisode.advance

        def logged(episode: HostEpisode, action: Any) -> Outcome:
            if not (before := episode.position).time:
                going[episode] = ([copy.deepcopy(episode.raw)], [])
            (seen, turns), outcome = going[episode], advance(episode, action)
            seen.append(copy.deepcopy(episode.raw))
            turns.append((before, action, outcome))
            if outcome.over:
                writer.add(fields_of(task, seen, turns))
            return outcome

        task.real_step, state = logged, trainer.start()
        with locked(out), writer_for(task, out, f"{recipe.preset} in training") as writer:
            for _ in range(trainer.iterations):
                state = trainer.iterate(state)[0]


def make_missing(datasets: Mapping[str, Recipe]) -> None:
    """Recipes that train alike share their run, which is kept beside the datasets."""
    for name in missing(datasets):
        out, recipe = Path(name), datasets[name]
        say(f"Making the dataset {name}")
        # It gets its name only once it is whole.
        shutil.rmtree(partial := out.with_name(out.name + PARTIAL_SUFFIX), ignore_errors=True)
        if isinstance(count := recipe.episodes, str):
            _log_training(recipe, partial)
        else:
            run = RunFolder(out.with_name(f"run-{fingerprint(recipe.preset, recipe.set)}"))
            train(recipe.preset, run.path, overrides=recipe.set, resume=run.config.exists())
            player = f"{run.path}:at=best" if run.best.exists() else run.path
            record(player, out=partial, episodes=count, random_moves=recipe.random_moves)
        with writing(out):
            partial.rename(out)
