"""Search for a config on some seeds, and confirm the best on others."""

from contextlib import closing
from pathlib import Path
from typing import Any

import tomli_w

from muzero.config.loading import dotted
from muzero.core.errors import UserError
from muzero.core.files import contents, locked, write_atomically, write_csv
from muzero.core.progress import say
from muzero.core.trust import takes_trust
from muzero.experiments.execution import inputs
from muzero.experiments.execution.executors import make_executor
from muzero.experiments.execution.jobs import folder_name
from muzero.experiments.run import run_plan
from muzero.experiments.spec.plan import Plan
from muzero.experiments.spec.source import resolve
from muzero.experiments.tuning.space import Space
from muzero.experiments.tuning.study import Study
from muzero.experiments.tuning.trials import Runner

_STUDY, _WORK = "study.json", "trials.runs"


def _confirmation(space: Space, values: dict[str, Any], file: Path, executor: str) -> Plan:
    settings = space.settings
    fixed = {key: value for key, value in dotted(settings.set).items() if key != "env"}
    where = {"grid": {"env": space.envs}} if len(space.envs) > 1 else {"env": space.envs[0]}
    experiment = {
        "name": space.name,
        "question": "On seeds that it was not tuned on, is the tuned config better than the start?",
        "preset": settings.preset,
        "seeds": settings.confirm_seeds,
        "set": fixed,
        "measure": settings.measure,
        "report": {"baseline": "start", "scale": settings.scale},
        "slurm": settings.slurm.model_dump(),
        "variant": [{"name": "start"}, {"name": "tuned", "set": values}],
    }
    return resolve(experiment | where, file, executor)


def _write_trials(path: Path, study: Study) -> None:
    rows = [
        {"trial": i, "state": t.state, "score": t.score, **t.values, "error": t.error}
        for i, t in enumerate(study.trials)
    ]
    write_csv(path, rows)


@takes_trust
def tune(
    file: str | Path,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    executor: str = "local",
    keep_stale: bool = False,
    trust: bool = False,
) -> dict[str, Any]:
    """Run a tuning file into `out`, by default runs/tune-NAME, or go on with it.

    Writes best.toml for `train`, trials.csv, and the results of the confirmation.
    """
    space = Space(file := Path(file).expanduser(), executor)
    _confirmation(space, {}, file, executor)
    out = Path(out or f"runs/tune-{folder_name(space.name)}").expanduser()
    if contents(out) and not ((out / _STUDY).exists() or (out / _WORK).exists()):
        raise UserError(f"{out} is not empty, and holds no study. Choose another folder with --out")
    queue = make_executor(executor, workers, space.settings.slurm)
    with locked(out):
        study = Study(out / _STUDY, space)
        with closing(queue):
            Runner(study, queue, (out / _WORK).resolve(), keep_stale).run()
        _write_trials(out / "trials.csv", study)
        if (best := study.best()) is None:
            raise UserError(f"every trial failed, the last with: {study.trials[-1].error}")
        values = study.trials[best].values
        told = "".join(f"# {line}\n" for line in tomli_w.dumps(values).splitlines())
        write_atomically(out / "best.toml", f"# Tuned:\n{told}\n{space.to_toml(values)}")
        say(f"The best config is {out / 'best.toml'}. Confirming it on other seeds")
        plan = _confirmation(space, values, file, executor)
        confirmation = run_plan(plan, out / "confirmation", workers, executor, keep_stale)
    return {
        "best": values,
        "score": study.trials[best].score,
        "trials": [trial.model_dump(exclude={"inputs", "curve"}) for trial in study.trials],
        "stale": list(dict.fromkeys(r for t in study.trials for r in inputs.changes(t.inputs))),
        "confirmation": confirmation,
    }
