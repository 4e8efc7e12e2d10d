"""Environments on the host: `python experiments/benchmarks/host.py`. Run it on an idle machine.

It measures collection in processes, and the memory, checkpoint and speed of the `atari` preset.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
from measuring import save

import muzero

# Filling the replay at the preset's own pace takes a GPU. These fill it with little search, and
# then learn briefly. The network, the batch and the replay keep their sizes.
FILLING = {
    "search.simulations": 1,
    "replay.warmup": 99_800,
    "learn.updates": 2,
    "monitor.times": 0,
}


class Waiting(gymnasium.Wrapper):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return super().step(action)


def steps_per_second(config: dict[str, Any], iterations: int, **options: Any) -> float:
    """After the iterations that compile."""
    rows: list[tuple[int, float]] = []

    def note(row: dict[str, Any]) -> bool:
        if "loss" in row:
            rows.append((row["env_steps"], time.monotonic()))
        return len(rows) > iterations

    with tempfile.TemporaryDirectory() as out:
        muzero.train(config | {"monitor.times": 0}, out, callbacks=[note], **options)
    return (rows[-1][0] - rows[0][0]) / (rows[-1][1] - rows[0][1])


def collection(updates: int) -> dict[str, Any]:
    config = {"preset": "gym", "steps": 8000, "collect.envs": 8, "replay.warmup": 0}
    config["learn.updates"] = updates
    in_turn, apart = (
        steps_per_second(config | {"collect.processes": processes}, 10, env=Waiting)
        for processes in (False, True)
    )
    speeds = {"in turn": in_turn, "in processes": apart, "ratio": apart / in_turn}
    return {"updates per 80 steps": updates, **speeds}


def atari_memory() -> list[dict[str, Any]]:
    rows, settings = [], [f"--set={key}={value}" for key, value in FILLING.items()]
    with tempfile.TemporaryDirectory() as out:
        for name, more in (("trained", []), ("resumed too", ["--resume", "--set=steps=100_160"])):
            command = [sys.executable, "-m", "muzero", "train", "atari", f"--out={out}"]
            subprocess.run(command + settings + more, check=True, stdout=sys.stderr)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
            size = (Path(out) / "checkpoint.safetensors").stat().st_size
            rows.append({"run": name, "peak memory, GB": peak / 1e9, "checkpoint, GB": size / 1e9})
    return rows


def atari_speed() -> list[dict[str, Any]]:
    # A tenth of an iteration's steps and updates, so that the ratio is the preset's.
    config = {"preset": "atari", "steps": 1600, "collect.steps": 1, "learn.updates": 16}
    speed = steps_per_second(config | {"replay.warmup": 0}, 2)
    return [{"steps per second": speed}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    out = parser.parse_args().out
    tables = {
        "The atari preset on Pong with a full replay, one simulation, few updates": atari_memory(),
        "Steps per second of training, with 8 environments that wait 5 ms a step": [
            collection(updates) for updates in (1, 40)
        ],
        "The atari preset's own search and updates": atari_speed(),
    }
    save("host", tables, out, "host.py")


if __name__ == "__main__":
    main()
