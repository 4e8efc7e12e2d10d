"""Speed against peers, measured in one run: `python experiments/benchmarks/search.py NAME`.

`search` is the in-house search against mctx, and `sampled` is sampled search against the full one.
`planners` is alpha-beta and UCT against OpenSpiel.
Each writes NAME.md and NAME.json to `--out`. Run it on an idle machine.
"""

import argparse
import functools
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from measuring import Row, save, seconds, use_cores
from planner_peers import openspiel_benchmark, planners_benchmark

BATCH, ACTIONS, LATENT, WIDTH = 4, 7, 64, 128
# A random model grows long chains, on which mctx needs many minutes for 8,000 simulations.
MAX_DEPTH = 16
SIMULATIONS = (16, 128, 1000, 8000)
LARGE = ((128, 32), (128, 200), (1024, 32), (1024, 100))  # roots, simulations
POLICIES = {"gumbel": "gumbel_muzero_policy", "puct": "muzero_policy"}
SAMPLES, MANY_ACTIONS, SAMPLED_BATCH, SAMPLED_SIMULATIONS = 16, (362, 4096), 16, 128


def search_case(library: str, rule: str, simulations: int, batch: int, depth: int | None) -> Row:
    """One measurement, in a process of its own so that peak memory is its own too."""
    import jax
    import jax.numpy as jnp
    import mctx

    from muzero.search import mctx_api

    keys = jax.random.split(jax.random.key(0), 7)
    shapes = [(LATENT + ACTIONS, WIDTH), (WIDTH, LATENT), (LATENT, WIDTH), (WIDTH, ACTIONS + 2)]
    layers = [jax.random.normal(key, s) / s[0] ** 0.5 for key, s in zip(keys, shapes, strict=False)]
    root = mctx.RootFnOutput(
        prior_logits=jax.random.normal(keys[4], (batch, ACTIONS)),
        value=jnp.zeros(batch),
        embedding=jax.random.normal(keys[5], (batch, LATENT)),
    )

    def model(w: Any, key: Any, action: Any, state: Any) -> Any:
        joined = jnp.concatenate([state, 4 * jax.nn.one_hot(action, ACTIONS)], -1)
        state = jnp.tanh(jax.nn.relu(joined @ w[0]) @ w[1])
        heads = jax.nn.relu(state @ w[2]) @ w[3]
        step = mctx.RecurrentFnOutput(
            reward=heads[:, 0] / 10,
            discount=jnp.full(batch, 0.99),
            prior_logits=heads[:, 2:],
            value=heads[:, 1],
        )
        return step, state

    policy = getattr({"mctx": mctx, "ours": mctx_api}[library], POLICIES[rule])
    search = jax.jit(
        lambda w, root: policy(w, keys[6], root, model, simulations, None, depth).action_weights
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


def search_row(cores: int, rule: str, simulations: int, batch: int, depth: int | None) -> Row:
    row: Row = {"cores": cores, "rule": rule, "roots": batch, "simulations": simulations}
    for library in ("mctx", "ours"):
        case = json.dumps([cores, library, rule, simulations, batch, depth])
        command = [sys.executable, __file__, "search", "--case", case]
        row |= json.loads(subprocess.check_output(command))
    print(row, file=sys.stderr)
    return row | {"speed-up": row["mctx ms"] / row["ours ms"]}


def search_benchmark(rule: str) -> dict[str, list[Row]]:
    return {
        f"{ACTIONS} actions, a four-layer model, depth ≤ {MAX_DEPTH}": [
            search_row(cores, rule, simulations, BATCH, MAX_DEPTH)
            for cores in (1, 2)
            for simulations in SIMULATIONS
        ],
        "The same model with large batches, and no limit on depth": [
            search_row(1, rule, simulations, batch, None) for batch, simulations in LARGE
        ],
    }


def sampled_row(actions: int, rule_name: str) -> Row:
    import jax
    import jax.numpy as jnp

    from muzero.core.actions import Choice
    from muzero.core.distributions import Categorical
    from muzero.core.types import Edge, Leaf
    from muzero.dynamics.sampled import Sampling
    from muzero.search import loop
    from muzero.search.rules.gumbel import Gumbel
    from muzero.search.rules.puct import Puct
    from muzero.search.tree import tree_bytes

    keys = jax.random.split(jax.random.key(0), 8)
    shapes = [(LATENT, WIDTH), (WIDTH, LATENT), (LATENT, WIDTH), (WIDTH, actions), (WIDTH, 2)]
    layers = [jax.random.normal(key, s) / s[0] ** 0.5 for key, s in zip(keys, shapes, strict=False)]
    layers.append(jax.random.normal(keys[5], (actions, WIDTH)))
    start = jax.random.normal(keys[6], (SAMPLED_BATCH, LATENT))
    rule = {"gumbel": Gumbel, "puct": Puct}[rule_name]()

    def search(sampling: Sampling | None, w: Any, state: Any) -> Any:
        def model(key: Any, state: Any, action: Any) -> Any:
            hidden = jax.nn.relu(state @ w[0] + w[5][action])
            state, reward = jnp.tanh(hidden @ w[1]), hidden @ w[4][:, 0] / 10
            hidden = jax.nn.relu(state @ w[2])
            logits, value = hidden @ w[3], hidden @ w[4][:, 1]
            edge = Edge(reward, jnp.full_like(reward, 0.99), jnp.zeros(reward.shape, bool))
            return edge, Leaf(state, logits, value, jnp.ones(logits.shape, bool))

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


def main() -> None:
    benchmarks = {
        "search": lambda: search_benchmark(arguments.rule),
        "sampled": sampled_benchmark,
        "planners": planners_benchmark,
        "openspiel": openspiel_benchmark,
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
            f"search.py {arguments.name}",
        )


if __name__ == "__main__":
    main()
