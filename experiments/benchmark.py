"""Speed against peers, measured in one run: `python experiments/benchmark.py NAME`.

`search` is the in-house search against mctx, and `sampled` is sampled search against the full one.
`planners` is alpha-beta and UCT against OpenSpiel.
Each writes NAME.md and NAME.json to `--out`. Run it on an idle machine.
"""

import argparse
import functools
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
BATCH, ACTIONS, LATENT, WIDTH = 4, 7, 64, 128
# A random model grows long chains, on which mctx needs many minutes for 8,000 simulations.
MAX_DEPTH = 16
SIMULATIONS = (16, 128, 1000, 8000)
POLICIES = {"gumbel": "gumbel_muzero_policy", "puct": "muzero_policy"}
SAMPLES, MANY_ACTIONS, SAMPLED_BATCH, SAMPLED_SIMULATIONS = 16, (362, 4096), 16, 128
GAMES = {"connect-four": "connect_four", "hex:size=7": "hex(board_size=7)"}
UCT_SIMULATIONS, UCT_BATCH, MATCH_GAMES, DEPTH = 1000, 32, 200, 11
PEER_C = 2**0.5

Row = dict[str, Any]


def use_cores(count: int) -> None:
    """XLA sizes its thread pool when it loads, so JAX is imported only after this."""
    if hasattr(os, "sched_setaffinity"):
        if len(cores := sorted(os.sched_getaffinity(0))) < count:
            sys.exit(f"this measurement needs {count} cores, and may use only {len(cores)}")
        os.sched_setaffinity(0, cores[:count])


def seconds(function: Callable[[], Any]) -> float:
    """The median of as many calls as fit in a second, at least one."""
    times: list[float] = []
    while sum(times) < 1:
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def search_case(library: str, rule: str, simulations: int) -> Row:
    """One measurement, in a process of its own so that peak memory is its own too."""
    import jax
    import jax.numpy as jnp
    import mctx

    from muzero.search import mctx_api

    keys = jax.random.split(jax.random.key(0), 7)
    shapes = [(LATENT + ACTIONS, WIDTH), (WIDTH, LATENT), (LATENT, WIDTH), (WIDTH, ACTIONS + 2)]
    layers = [jax.random.normal(key, s) / s[0] ** 0.5 for key, s in zip(keys, shapes, strict=False)]
    root = mctx.RootFnOutput(
        prior_logits=jax.random.normal(keys[4], (BATCH, ACTIONS)),
        value=jnp.zeros(BATCH),
        embedding=jax.random.normal(keys[5], (BATCH, LATENT)),
    )

    def model(w: Any, key: Any, action: Any, state: Any) -> Any:
        joined = jnp.concatenate([state, 4 * jax.nn.one_hot(action, ACTIONS)], -1)
        state = jnp.tanh(jax.nn.relu(joined @ w[0]) @ w[1])
        heads = jax.nn.relu(state @ w[2]) @ w[3]
        step = mctx.RecurrentFnOutput(
            reward=heads[:, 0] / 10,
            discount=jnp.full(BATCH, 0.99),
            prior_logits=heads[:, 2:],
            value=heads[:, 1],
        )
        return step, state

    policy = getattr({"mctx": mctx, "ours": mctx_api}[library], POLICIES[rule])
    search = jax.jit(
        lambda w, root: policy(w, keys[6], root, model, simulations, None, MAX_DEPTH).action_weights
    )
    started = time.perf_counter()
    compiled = search.lower(layers, root).compile()
    compiling = time.perf_counter() - started
    taken = seconds(lambda: compiled(layers, root).block_until_ready())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    return {
        f"{library} ms": 1000 * taken,
        f"{library} compile s": compiling,
        f"{library} peak MB": peak,
    }


def search_benchmark(rule: str) -> dict[str, list[Row]]:
    rows = []
    for cores in (1, 2):
        for simulations in SIMULATIONS:
            row: Row = {"cores": cores, "rule": rule, "simulations": simulations}
            for library in ("mctx", "ours"):
                case = json.dumps([cores, library, rule, simulations])
                command = [sys.executable, __file__, "search", "--case", case]
                row |= json.loads(subprocess.check_output(command))
            rows.append(row | {"speed-up": row["mctx ms"] / row["ours ms"]})
            print(rows[-1], file=sys.stderr)
    return {f"{BATCH} roots, {ACTIONS} actions, a four-layer model, depth ≤ {MAX_DEPTH}": rows}


def sampled_row(actions: int, rule_name: str) -> Row:
    import jax
    import jax.numpy as jnp

    from muzero.core.actions import Choice
    from muzero.core.distributions import Categorical
    from muzero.models.learned import learned_model
    from muzero.models.sampled import Sampling
    from muzero.search import loop
    from muzero.search.gumbel import Gumbel
    from muzero.search.puct import Puct
    from muzero.search.tree import tree_bytes

    keys = jax.random.split(jax.random.key(0), 8)
    shapes = [(LATENT, WIDTH), (WIDTH, LATENT), (LATENT, WIDTH), (WIDTH, actions), (WIDTH, 2)]
    layers = [jax.random.normal(key, s) / s[0] ** 0.5 for key, s in zip(keys, shapes, strict=False)]
    layers.append(jax.random.normal(keys[5], (actions, WIDTH)))
    start = jax.random.normal(keys[6], (SAMPLED_BATCH, LATENT))
    rule = {"gumbel": Gumbel, "puct": Puct}[rule_name]()

    def search(sampling: Sampling | None, w: Any, state: Any) -> Any:
        def dynamics(state: Any, action: Any) -> Any:
            hidden = jax.nn.relu(state @ w[0] + w[5][action])
            return jnp.tanh(hidden @ w[1]), hidden @ w[4][:, 0] / 10

        def evaluate(state: Any) -> Any:
            hidden = jax.nn.relu(state @ w[2])
            return hidden @ w[3], hidden @ w[4][:, 1]

        model = learned_model(dynamics, evaluate, 0.99)
        root = model(keys[7], state, jnp.zeros(SAMPLED_BATCH, int))[1]
        if sampling:
            root, model = sampling.slots(keys[7], root), sampling.wrap(model)
        found, _ = loop.search(
            keys[7], root, model, rule, SAMPLED_SIMULATIONS, loop.Limits(MAX_DEPTH)
        )
        return found.weights, root

    row: Row = {"actions": actions, "rule": rule_name}
    for name, sampling in (
        ("full", None),
        ("sampled", Sampling(Categorical(Choice(actions)), SAMPLES)),
    ):
        run = jax.jit(functools.partial(search, sampling))
        root = jax.block_until_ready(run(layers, start))[1]
        row[f"{name} ms"] = 1000 * seconds(
            lambda run=run: jax.block_until_ready(run(layers, start))
        )
        row[f"{name} tree MB"] = tree_bytes(root, SAMPLED_SIMULATIONS + 1) / 2**20
    return row | {"speed-up": row["full ms"] / row["sampled ms"]}


def sampled_benchmark() -> dict[str, list[Row]]:
    use_cores(1)
    title = (
        f"K = {SAMPLES}, {SAMPLED_BATCH} roots, {SAMPLED_SIMULATIONS} simulations and depth ≤ "
        f"{MAX_DEPTH}, on one core. Both pay for a policy head over all actions"
    )
    return {title: [sampled_row(count, rule) for count in MANY_ACTIONS for rule in POLICIES]}


def alphabeta_row() -> Row:
    import pyspiel
    from open_spiel.python.algorithms.minimax import alpha_beta_search

    from muzero.runs.env_names import make_task
    from muzero.runs.planner_names import make_planner

    game, task, depth = pyspiel.load_game("connect_four"), make_task("connect-four"), DEPTH
    visited = 0

    class Counting:
        """The peer asks every node that it visits whether it is terminal."""

        def __init__(self, state: Any) -> None:
            self.state = state

        def __getattr__(self, name: str) -> Any:
            return getattr(self.state, name)

        def clone(self) -> "Counting":
            return Counting(self.state.clone())

        def is_terminal(self) -> bool:
            nonlocal visited
            visited += 1
            return self.state.is_terminal()

    def theirs(state: Any) -> None:
        alpha_beta_search(game, state, lambda _: 0.0, depth)

    theirs(Counting(game.new_initial_state()))
    peer = visited / seconds(lambda: theirs(game.new_initial_state()))
    row: Row = {"depth": depth, "OpenSpiel": peer}
    for name, options in (
        ("plain", ",ordering=false,table=false"),
        ("with ordering and table", ""),
    ):
        planner, start = (
            make_planner(f"alphabeta:depth={depth}{options}", task),
            task.open().reset(0),
        )
        row[name] = planner.plan(start).nodes / seconds(lambda p=planner, s=start: p.plan(s))
        row[f"{name}, speed-up"] = row[name] / peer
    return row


def uct_row(name: str) -> Row:
    import jax
    import jax.numpy as jnp
    import pyspiel

    from muzero.core.formatting import with_interval
    from muzero.core.types import Leaf
    from muzero.evaluation.statistics import estimate
    from muzero.models.rollout import rollout_evaluator
    from muzero.models.simulator import simulator_model
    from muzero.planners.uct import UctSettings
    from muzero.runs.env_names import make_task
    from muzero.runs.planner_names import make_planner
    from muzero.search import loop
    from muzero.search.ucb import Ucb

    task, game = make_task(name), pyspiel.load_game(GAMES[name])
    env, episode = task.simulator, task.open()
    planner = make_planner(f"uct:simulations={UCT_SIMULATIONS},reuse=false", task)
    evaluator = pyspiel.RandomRolloutEvaluator(1, 0)
    bot = pyspiel.MCTSBot(game, evaluator, PEER_C, UCT_SIMULATIONS, 1000, False, 0, False)

    @jax.jit
    def batched(key: Any) -> Any:
        states = jax.vmap(env.reset)(jax.random.split(key, UCT_BATCH))
        root = Leaf(states, None, jnp.zeros(UCT_BATCH), jax.vmap(env.legal)(states))
        model = simulator_model(env, rollout_evaluator(env))
        return loop.search(key, root, model, Ucb(UctSettings().c), UCT_SIMULATIONS)[0].action

    key, start = jax.random.key(0), episode.reset(0)
    batched(key).block_until_ready()
    planner.plan(start)
    peer = UCT_SIMULATIONS / seconds(lambda: bot.step(game.new_initial_state()))
    many = UCT_SIMULATIONS * UCT_BATCH / seconds(lambda: batched(key).block_until_ready())
    one = UCT_SIMULATIONS / seconds(lambda: planner.plan(start))

    def match(player: Any) -> str:
        points = []
        for number in range(MATCH_GAMES):
            state, position, seat = game.new_initial_state(), episode.reset(0), number % 2
            player.reset(number)
            while not state.is_terminal():
                ours = state.current_player() == seat
                action = player.plan(position).action if ours else bot.step(state)
                state.apply_action(action)
                position = episode.step(action).position
            points.append((state.returns()[seat] + 1) / 2)
        return with_interval(*estimate(points))

    return {
        "game": name,
        "MCTSBot": peer,
        f"batch of {UCT_BATCH}": many,
        "batch speed-up": many / peer,
        "one position": one,
        "one-position speed-up": one / peer,
        f"our score in {MATCH_GAMES} games [95%]": match(
            make_planner(f"uct:simulations={UCT_SIMULATIONS}", task)
        ),
    }


def planners_benchmark() -> dict[str, list[Row]]:
    use_cores(1)
    return {
        "Alpha-beta on Connect Four from the start, nodes per second on one core": [
            alphabeta_row()
        ],
        f"UCT with {UCT_SIMULATIONS:,} simulations, simulations per second on one core. "
        "MCTSBot has c = √2; "
        "the speeds are without subtree reuse, and the match is with our defaults": list(
            map(uct_row, GAMES)
        ),
    }


def save(name: str, tables: dict[str, list[Row]], out: Path, command: str) -> None:
    from muzero.core.files import write_atomically, write_json
    from muzero.core.formatting import markdown_table, number
    from muzero.runs import provenance

    made, parts = provenance.describe(), [f"# Benchmark: {name}"]
    for title, rows in tables.items():
        cells = [[x if isinstance(x, str) else number(x) for x in row.values()] for row in rows]
        parts += [f"{title}.", markdown_table(list(rows[0]), cells)]
    parts.append(f"    python experiments/{command}\n\n{provenance.sentence(made)}\n")
    write_atomically(out / f"{name}.md", "\n\n".join(parts))
    write_json(out / f"{name}.json", {"format_version": FORMAT_VERSION, "tables": tables, **made})
    print("\n\n".join(parts))


def main() -> None:
    benchmarks = {
        "search": lambda: search_benchmark(arguments.rule),
        "sampled": sampled_benchmark,
        "planners": planners_benchmark,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("--rule", choices=POLICIES, default="gumbel", help="for search")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--case", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        cores, *case = json.loads(arguments.case)
        use_cores(cores)
        print(json.dumps(search_case(*case)))
    else:
        save(
            arguments.name,
            benchmarks[arguments.name](),
            arguments.out,
            f"benchmark.py {arguments.name}",
        )


if __name__ == "__main__":
    main()
