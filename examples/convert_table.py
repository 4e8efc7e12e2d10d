"""A table of steps as a dataset: `python examples/convert_table.py steps.npz my-logs-v0`.

It takes NPZ, HDF5 and CSV files with D4RL's columns: observations, actions, rewards, terminals,
and perhaps timeouts and next_observations. In a CSV file a vector is spread over observations_0,
observations_1 and so on. Then train with `--set data=my-logs-v0`.
"""

import sys

import h5py
import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

NAMES = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")


def columns(path: str) -> dict[str, np.ndarray]:
    if not path.lower().endswith(".csv"):
        with np.load(path) if path.lower().endswith(".npz") else h5py.File(path) as file:
            return {name: file[name][()] for name in NAMES if name in file}
    table = np.genfromtxt(
        path,
        None,
        delimiter=",",
        names=True,
        case_sensitive="lower",
        encoding="utf-8-sig",
        autostrip=True,
    )
    found = {name: [table[x] for x in table.dtype.names if x.startswith(name)] for name in NAMES}
    return {name: np.stack(parts, 1) for name, parts in found.items() if parts}


def convert(path: str, name: str) -> None:
    table = columns(path)
    seen, actions = table["observations"].astype(np.float32), table["actions"]
    ended = table["terminals"].ravel().astype(bool)
    is_last = ended | table.get("timeouts", ended).ravel().astype(bool)
    episodes = []
    for steps in filter(len, np.split(np.arange(len(seen)), np.flatnonzero(is_last) + 1)):
        final = table.get("next_observations", seen)[steps[-1]].astype(np.float32)
        # Where it is not known what a truncated step reached, that step cannot be learned from.
        steps = steps if ended[steps[-1]] or "next_observations" in table else steps[:-1]
        if len(steps):
            seen_here, ends = np.concatenate([seen[steps], final[None]]), ended[steps]
            fields = {"actions": actions[steps], "rewards": table["rewards"].ravel()[steps]}
            fields |= {"terminations": ends, "truncations": (steps == steps[-1]) & ~ends}
            episodes.append(EpisodeBuffer(observations=seen_here, infos={}, **fields))
    # Replace these by your environment's own, if the logs do not reach its bounds.
    is_discrete = actions.dtype.kind in "iu" and actions.size == len(actions)
    low, high = actions.min(0).astype(np.float32), actions.max(0).astype(np.float32)
    minari.create_dataset_from_buffers(
        name,
        episodes,
        observation_space=spaces.Box(-np.inf, np.inf, seen.shape[1:]),
        action_space=spaces.Discrete(actions.max() + 1) if is_discrete else spaces.Box(low, high),
        jpeg_encoding=False,
    )


if __name__ == "__main__":
    convert(*sys.argv[1:])
