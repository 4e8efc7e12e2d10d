"""A training run from start or checkpoint to its folder of results."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero.core.errors import UserError
from muzero.core.files import locked, write_atomically, write_json
from muzero.core.progress import progress_bar, say, warn
from muzero.runs import arrays, provenance
from muzero.runs.build import make_trainer
from muzero.runs.config import Config, load_config
from muzero.runs.folder import SUMMARY_VERSION, MetricLog, Row, RunFolder
from muzero.runs.monitor import Monitor
from muzero.training.devices import fetch, highest_on_any_host
from muzero.training.trainer import Trainer, TrainState

LOGGED_ROWS = 200


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it had saved its state."""

    def __init__(self, number: int, folder: Path) -> None:
        super().__init__(f"stopped and saved to {folder}. Add --resume to go on")
        self.number = number


def train(
    config: str | Path | Config,
    out: str | Path | None = None,
    *,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
) -> dict[str, Any]:
    """Train a preset or TOML file into the folder `out`, and return its summary.

    `overrides` maps dotted keys to values. `out` defaults to `runs/NAME-SEED`.
    """
    started = time.monotonic()
    name = "run"
    if not isinstance(config, Config):
        name = Path(config).stem.lower()
        config = load_config(
            config, {**(overrides or {}), **({} if seed is None else {"seed": seed})}
        )
    elif overrides or seed is not None:
        raise UserError("seed and overrides apply to a preset or file, not to a resolved config")
    folder = RunFolder(Path(out or f"runs/{name}-{config.seed}").expanduser())
    with ExitStack() as stack:
        trainer = make_trainer(config)
        stack.callback(trainer.close)
        run = _Run(config, trainer, folder, started)
        if jax.process_index() == 0:
            stack.enter_context(locked(folder.path))
        _together(lambda: folder.check_usable(config, resume))
        signals = stack.enter_context(_deferred_signals())
        summary = run.go(signals)
    say(f"The run is in {folder.path}")
    return summary


def _together(action: Any) -> None:
    """Run `action` in the first process, which alone writes, and let all fail if it does."""
    failure = None
    if jax.process_index() == 0:
        try:
            action()
        except UserError as error:
            failure = error
    if highest_on_any_host(failure is not None):
        raise failure or UserError("the first process stopped; see its message")


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM instead of dying of them. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


class _Run:
    def __init__(self, config: Config, trainer: Trainer, folder: RunFolder, started: float) -> None:
        self.config, self.trainer, self.folder, self.started = config, trainer, folder, started
        self.writes = jax.process_index() == 0
        self.rows: list[Row] = []
        self.monitor = Monitor(config.monitor, trainer.task, trainer.policy)

    def go(self, signals: list[int]) -> dict[str, Any]:
        trainer, state = self.trainer, self._first_state()
        size, every = trainer.steps_per_iteration, max(1, trainer.iterations // LOGGED_ROWS)
        with ExitStack() as stack:
            log = None
            if self.writes:
                write_atomically(self.folder.config, self.config.to_toml())
                log = stack.enter_context(closing(MetricLog(self.folder, state.iteration * size)))
                self.rows = log.rows
            bar = stack.enter_context(progress_bar("train", trainer.iterations * size, self.writes))
            bar.update(int(state.iteration) * size, "compiling")
            saved_at, warned, stop = time.monotonic(), False, 0

            while state.iteration < trainer.iterations and not stop:
                state, row = trainer.iterate(state)
                bar.update(
                    row["env_steps"], f"return {row['return']:.1f}" if "return" in row else ""
                )
                done = int(state.iteration)
                if tested := self.monitor.is_due(done, trainer.iterations):
                    weights = fetch(state.learner.weights)
                    row |= self.monitor.test(weights) if log else {}
                if log and (tested or done % every == 0 or done == trainer.iterations):
                    log.add(row | {"wall_seconds": self._seconds()})
                if row.get("clipped_targets") and not warned:
                    warned = True
                    warn(
                        "some targets lie beyond network.value_limit = "
                        f"{self.config.network.value_limit:g} and are being clipped. Raise it"
                    )
                stop = highest_on_any_host(max(signals, default=0))
                if highest_on_any_host(
                    time.monotonic() - saved_at > self.config.checkpoint_seconds
                ):
                    self._save(state)
                    saved_at = time.monotonic()

        summary = self._save(state)
        if not summary["finished"]:
            raise Interrupted(stop, self.folder.path)
        return summary

    def _seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)

    def _first_state(self) -> TrainState:
        state, path = self.trainer.start(), self.folder.latest_checkpoint()
        if path is None:
            return state
        advice = ""
        if path == self.folder.checkpoint and self.folder.previous_checkpoint.exists():
            advice = "Delete it and resume again, to go on from the checkpoint before it."
        saved = arrays.load(path, {"state": state, "seconds": np.array(0.0)}, advice)
        self.started -= float(saved["seconds"])
        if (done := int(saved["state"].iteration)) > self.trainer.iterations:
            steps = done * self.trainer.steps_per_iteration
            raise UserError(f"steps = {self.config.steps}, but the run has already taken {steps}")
        return self.trainer.resume(saved["state"])

    def _save(self, state: TrainState) -> dict[str, Any]:
        state, folder = self.trainer.to_host(state), self.folder
        weights = state.learner.weights
        summary = {
            "format_version": SUMMARY_VERSION,
            "env": self.config.env,
            "seed": self.config.seed,
            "finished": bool(state.iteration == self.trainer.iterations),
            "env_steps": int(state.iteration) * self.trainer.steps_per_iteration,
            "episodes": int(state.tally.episodes),
            "train_return": self.rows[-1].get("return") if self.rows else None,
            "wall_seconds": self._seconds(),
            "parameters": sum(x.size for x in jax.tree.leaves(weights.params)),
            "params_sha256": arrays.sha256(weights),
            "device": jax.devices()[0].device_kind,
            **provenance.describe(),
        }

        def write() -> None:
            saved = {"state": state, "seconds": np.array(self._seconds())}
            arrays.save(folder.checkpoint, saved, keep_as=folder.previous_checkpoint)
            arrays.save(folder.weights, weights)
            # Imported late, so that matplotlib does not delay the first iteration.
            from muzero.reports.plots import training_curves

            is_game = self.trainer.task.num_players == 2
            write_atomically(folder.curves, training_curves(self.rows, self.config.env, is_game))
            write_json(folder.summary, summary)

        _together(write)
        return summary
