"""Making the datasets that an experiment describes."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from muzero.api.record import record
from muzero.config.loading import presets
from muzero.core.errors import UserError, unknown
from muzero.core.files import PARTIAL_SUFFIX, writing
from muzero.core.progress import say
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


def make_missing(datasets: Mapping[str, Recipe]) -> None:
    """Recipes that train alike share their run, which is kept beside the datasets."""
    for name in missing(datasets):
        out, recipe = Path(name), datasets[name]
        say(f"Making the dataset {name}")
        run = RunFolder(out.with_name(f"run-{fingerprint(recipe.preset, recipe.set)}"))
        train(recipe.preset, run.path, overrides=recipe.set, resume=run.config.exists())
        # It gets its name only once it is whole.
        shutil.rmtree(partial := out.with_name(out.name + PARTIAL_SUFFIX), ignore_errors=True)
        player = f"{run.path}:at=best" if run.best.exists() else run.path
        record(player, out=partial, episodes=recipe.episodes, random_moves=recipe.random_moves)
        with writing(out):
            partial.rename(out)
