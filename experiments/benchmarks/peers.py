"""The gym preset beside SBX's SAC, DQN and PPO: `python experiments/benchmarks/peers.py`.

Each peer runs with its defaults. `--only-zoo` takes the settings that RL Zoo has tuned instead.
It needs `pip install sbx-rl rl_zoo3 "gymnasium[box2d,mujoco]"`, and about an hour on one core.
It runs one job on each core that it may use.
"""

import argparse
import json
import operator
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from measuring import Row, save

# Steps, and the peers that take its actions.
TASKS = {
    "HalfCheetah-v5": (30_000, ("SAC",)),
    "Pendulum-v1": (10_000, ("SAC",)),
    "LunarLander-v3": (50_000, ("DQN", "PPO")),
    "CartPole-v1": (20_000, ("DQN", "PPO")),
}
ZOO = ", RL Zoo"
OURS, SEEDS, EPISODES, TIMES, WARMUP = "muzero", (10, 11, 12), 10, 4, 1000


def zoo_settings(algorithm: str, task: str) -> tuple[int, dict[str, Any]]:
    """The number of environments, and the agent's arguments. Schedules span our shorter run."""
    import yaml

    file = distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{algorithm.lower()}.yml")
    by_task = {
        name.split("-")[0]: x for name, x in yaml.safe_load(Path(str(file)).read_text()).items()
    }
    options = {
        k: v for k, v in by_task[task.split("-")[0]].items() if k not in ("n_timesteps", "policy")
    }
    for key, value in options.items():
        if isinstance(value, str) and value.startswith("lin_"):
            options[key] = partial(operator.mul, float(value.removeprefix("lin_")))
    if layers := options.pop("policy_kwargs", None):
        options["policy_kwargs"] = {"net_arch": list(map(int, re.findall(r"\d+", layers)))}
    return options.pop("n_envs", 1), options


def peer_curve(name: str, task: str, steps: int, seed: int) -> tuple[list[float], float]:
    """The returns at even shares of the run, and the CPU seconds that measuring them took."""
    import gymnasium
    import sbx
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    algorithm = name.removesuffix(ZOO)
    envs, options = 1, {} if name == "PPO" else {"learning_starts": WARMUP}
    if name.endswith(ZOO):
        envs, options = zoo_settings(algorithm, task)
    agent = getattr(sbx, algorithm)(
        "MlpPolicy", make_vec_env(task, envs, seed), seed=seed, **options
    )
    judge, returns, seconds = Monitor(gymnasium.make(task)), [], []
    judge.reset(seed=seed + 1000)

    class Evaluating(BaseCallback):
        def _on_step(self) -> bool:
            if self.num_timesteps >= (len(returns) + 1) * steps // TIMES:
                started = time.process_time()
                returns.append(float(evaluate_policy(agent, judge, EPISODES)[0]))
                seconds.append(time.process_time() - started)
            return self.num_timesteps < steps

    agent.learn(steps, Evaluating())
    return returns, sum(seconds)


def our_curve(task: str, steps: int, seed: int) -> tuple[list[float], float]:
    import muzero

    config = {"preset": "gym", "env": f"gym:{task}", "steps": steps, "seed": seed}
    config |= {"monitor.times": TIMES, "monitor.episodes": EPISODES}
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as out:
        muzero.train(config, out, callbacks=[rows.append])
    rows = [row for row in rows if "eval_return" in row]
    return [row["eval_return"] for row in rows], sum(row["eval_seconds"] for row in rows)


def one_run(name: str, task: str, seed: int, core: int) -> Row:
    """In a process of its own, so that its time includes importing and compiling."""
    os.sched_setaffinity(0, [core])
    given = (task, TASKS[task][0], seed)
    returns, measuring = our_curve(*given) if name == OURS else peer_curve(name, *given)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    row: Row = {"task": task, "agent": name, "seed": seed}
    row |= {f"at {(i + 1) / TIMES:.0%}": value for i, value in enumerate(returns)}
    return row | {"CPU s": time.process_time() - measuring, "peak GB": peak / 1e9}


def in_own_processes(cases: list[tuple[str, str, int]]) -> list[Row]:
    free: SimpleQueue[int] = SimpleQueue()
    for core in (cores := os.sched_getaffinity(0)):
        free.put(core)
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}

    def run(case: tuple[str, str, int]) -> Row:
        core = free.get()
        command = [sys.executable, __file__, "--case", json.dumps([*case, core])]
        try:
            row = json.loads(subprocess.check_output(command, env=uncached).splitlines()[-1])
        finally:
            free.put(core)
        print(row, file=sys.stderr)
        return row

    with ThreadPoolExecutor(len(cores)) as pool:
        return list(pool.map(run, cases))


def over_seeds(runs: list[Row]) -> Row:
    from muzero.core.formatting import with_interval
    from muzero.evaluation.statistics import estimate

    task = runs[0]["task"]
    row: Row = {"task": task, "steps": TASKS[task][0], "agent": runs[0]["agent"]}
    for column in ("at 50%", "at 100%", "CPU s"):
        row[column] = with_interval(*estimate([run[column] for run in runs]))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--only-zoo", action="store_true", help="Run only the tuned peers.")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        return print(json.dumps(one_run(*json.loads(arguments.case))))
    from importlib.metadata import version

    pairs = [(name, task) for task, (_, peers) in TASKS.items() for name in (OURS, *peers)]
    settings = f"its defaults and {WARMUP:,} steps of warm-up. Our preset was tuned on these tasks"
    if arguments.only_zoo:
        pairs = [(name + ZOO, task) for name, task in pairs if name != OURS]
        settings = f"the settings of RL Zoo {version('rl_zoo3')}, mostly tuned for longer runs"
    runs = in_own_processes([(*pair, seed) for pair in pairs for seed in SEEDS])
    groups = [[run for run in runs if (run["agent"], run["task"]) == pair] for pair in pairs]
    title = (
        f"The return of {EPISODES} episodes without exploration, by the share of the steps taken, "
        f"with 95% intervals over seeds. SBX {version('sbx-rl')} has {settings}. CPU time is on "
        "one core, with compiling and without evaluating. Other jobs may run on the other cores"
    )
    tables = {title: list(map(over_seeds, groups)), "Every run": runs}
    name, flag = ("peers-zoo", " --only-zoo") if arguments.only_zoo else ("peers", "")
    save(name, tables, arguments.out, f"peers.py{flag}")


if __name__ == "__main__":
    main()
