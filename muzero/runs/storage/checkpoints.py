"""Saving all of a run's state, and going on from it."""

import json

import jax
import numpy as np

from muzero.config.loading import read_stored
from muzero.config.schema import Config
from muzero.core.errors import UserError
from muzero.networks.network import Weights
from muzero.runs.storage import arrays
from muzero.runs.storage.folder import RunFolder, differences
from muzero.training.replay.ring import Replay
from muzero.training.trainer import Trainer, TrainState


def save(folder: RunFolder, config: Config, state: TrainState, seconds: float) -> None:
    steps, final_observations, carried = state.replay
    written = int(state.iteration) * config.shortened.steps
    steps = jax.tree.map(lambda x: x[:written], steps)
    if final_observations is not None:
        used = len(np.trim_zeros(np.asarray(final_observations.after).max(1), "b"))
        final_observations = jax.tree.map(lambda x: x[:used], final_observations)
    saved = {
        "state": state._replace(replay=Replay(steps, final_observations, carried)),
        "seconds": np.array(seconds),
    }
    notes = {"config": json.dumps(config.fixed_keys())}
    arrays.save(folder.checkpoint, saved, folder.previous_checkpoint, notes)


def first_state(
    folder: RunFolder, config: Config, trainer: Trainer, initial: Weights | None
) -> tuple[TrainState, float]:
    """The latest checkpoint if there is one, else a new state. Also the seconds spent so far."""
    state, path = trainer.start(initial), folder.latest_checkpoint()
    if path is None:
        return state, 0.0
    advice = ""
    if path == folder.checkpoint and folder.previous_checkpoint.exists():
        advice = "Delete it and resume again, to go on from the checkpoint before it."
    owner = arrays.notes(path, advice).get("config")
    if owner and (changes := differences(json.loads(owner), config)):
        raise UserError(f"{path} comes from another run: its {changes}. {advice}".rstrip())
    # Only the shapes are needed, and the empty replay may be large.
    state = state._replace(replay=jax.eval_shape(lambda replay: replay, state.replay))
    saved = arrays.load(path, {"state": state, "seconds": np.array(0.0)}, advice)
    state = saved["state"]
    if not state.planned:
        # Format 1 did not store this, but the run's own config still tells.
        planned = read_stored(folder.config).steps // trainer.steps_per_iteration
        state = state._replace(planned=np.array(planned))
    return trainer.resume(state), float(saved["seconds"])
