"""A trained network as ONNX files, for programs without JAX."""

import math
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.errors import UserError, require_extra
from muzero.core.files import write_atomically
from muzero.core.trust import takes_trust
from muzero.runs.planner_names import PlannerSpec, load


def _converted(function: Callable[..., dict[str, Array]], **inputs: Any) -> bytes:
    """`function` takes one example, and the file takes a batch of any size."""
    # As a jaxpr it holds only JAX's primitives, and no length that must be a Python number.
    closed, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs.values())
    each = jax.vmap(lambda *given: jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *given))
    (batch,) = jax.export.symbolic_shape("batch")
    # jax2onnx puts a cumsum of its own in JAX, which breaks all later code unless it is put back.
    with mock.patch.object(jnp, "cumsum", jnp.cumsum):
        model = require_extra("jax2onnx", "onnx").to_onnx(
            each,
            [jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for x in inputs.values()],
            input_names=list(inputs),
            output_names=sorted(outputs),
        )
    return model.SerializeToString()


@takes_trust
def export(run: PlannerSpec, out: str | Path, *, trust: bool = False) -> list[str]:
    """Write `out`: observation -> policy, value. Returns the names of the files.

    For MuZero it also gives the `state`, and NAME.dynamics.onnx has state, action -> next_state,
    reward, policy, value. With chance, that also takes a `draw` from [0, 1), for the outcome.
    """
    agent, out = load(run), Path(out).expanduser()
    network, weights = agent.policy.network, agent.weights
    if out.suffix.lower() != ".onnx":
        raise UserError(f"name the file FILE.onnx, not {out}")
    if network.recall:
        raise UserError(f"{run} has a learned memory, which cannot be exported")
    observation = jnp.zeros(network.inputs.shape)
    leaves, layout = jax.tree.flatten(jax.eval_shape(network.represent, weights, observation[None]))
    cuts = list(accumulate((math.prod(x.shape) for x in leaves), initial=0))

    def flat(state: Any) -> Array:
        return jnp.concatenate([jnp.float32(x).ravel() for x in jax.tree.leaves(state)])

    def predicted(state: Any) -> dict[str, Array]:
        outputs, value = network.policy_and_value(weights, state)
        policy = jax.nn.softmax(outputs) if network.actions.num_discrete else outputs
        return {"policy": policy[0], "value": value[0]}

    def root(observation: Array) -> dict[str, Array]:
        state = network.represent(weights, observation[None])
        return predicted(state) | ({"state": flat(state)} if network.has_dynamics else {})

    def step(state: Array, action: Array, *draw: Array) -> dict[str, Array]:
        parts = [
            state[a:b].reshape(x.shape).astype(x.dtype)
            for x, a, b in zip(leaves, cuts, cuts[1:], strict=False)
        ]
        draws = [(x * 2.0**24).astype(jnp.uint32)[None] << 8 for x in draw]
        after, reward = network.state_and_reward(
            weights, jax.tree.unflatten(layout, parts), action[None], *draws
        )
        return predicted(after) | {"next_state": flat(after), "reward": reward[0]}

    files = {out: _converted(root, observation=observation)}
    if network.has_dynamics:
        inputs = {
            "state": jnp.zeros(cuts[-1]),
            "action": jnp.zeros(network.actions.shape, network.actions.dtype),
        }
        inputs |= {"draw": jnp.zeros(())} if network.chance else {}
        files[out.with_suffix(".dynamics.onnx")] = _converted(step, **inputs)
    for path, content in files.items():
        write_atomically(path, content)
    return list(map(str, files))
