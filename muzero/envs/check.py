"""The contract that every `Env` must keep."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from muzero.core.errors import UserError, cause_of
from muzero.core.types import Env, actions_of, offers

_MOST_STEPS = 200


def check_env(env: Any, episodes: int = 10) -> None:
    """Play random episodes, and raise `UserError` saying what `env` gets wrong, if anything."""
    if not isinstance(env, Env):
        raise UserError(f"expected an instance of a subclass of muzero.Env, got {env!r:.80}")
    try:
        faults = list(_declarations(env)) or list(_shapes(env)) or list(_play(env, episodes))
    except UserError as error:
        faults = [str(error)]
    if faults:
        lines = "".join(f"\n  - {fault}" for fault in dict.fromkeys(faults))
        raise UserError(f"{type(env).__name__} is not a valid environment:{lines}")


def _declarations(env: Env) -> Iterator[str]:
    has_vectors = not env.num_actions and env.action_space is not None
    if has_vectors and actions_of(env).listed:
        yield "for a Discrete action_space, set num_actions to its size"
    if has_vectors and offers(env, "legal"):
        yield "legal() needs num_actions: vectors of actions have no mask"
    if not (isinstance(env.pixel_max, int) and 0 <= env.pixel_max <= 255):
        yield f"pixel_max must be an int from 0 to 255, not {env.pixel_max!r}"
    for name in ("num_actions", "max_steps")[has_vectors:]:
        value = getattr(env, name, None)
        if not isinstance(value, int | np.integer) or value < 1:
            yield f"{name} must be a positive int, not {value!r}"
    if env.num_players not in (1, 2):
        yield f"num_players must be 1 or 2, not {env.num_players!r}"


def _traced(method: Callable[..., Any], *args: Any) -> Any:
    try:
        return jax.eval_shape(method, *args)
    except Exception as error:
        raise UserError(f"{method.__name__}() fails under jax.jit ({cause_of(error)})") from error


def _layout(tree: Any) -> Any:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)


def _shapes(env: Env) -> Iterator[str]:
    key = jax.random.key(0)
    state = _traced(env.reset, key)
    step = _traced(env.step, state, actions_of(env).random(key, ()), key)
    if getattr(step, "_fields", None) != ("state", "reward", "discount"):
        yield "step() must return muzero.Step(state, reward, discount)"
        return
    if _layout(step.state) != _layout(state):
        yield f"step() turns the state from {_layout(state)} into {_layout(step.state)}"
    results = [
        ("step()'s reward", step.reward, (), None),
        ("step()'s discount", step.discount, (), None),
        ("legal()", _traced(env.legal, state), (env.num_actions,), "bool"),
        ("heuristic()", _traced(env.heuristic, state), (), None),
        ("move_order()", _traced(env.move_order, state), (env.num_actions,), None),
    ]
    if offers(env, "key"):
        results.append(("key()", _traced(env.key, state), (2,), "uint32"))
    for name, result, shape, dtype in results:
        if getattr(result, "shape", None) != shape or (dtype and result.dtype != dtype):
            yield (
                f"{name} must be {dtype or 'a number'} of shape {list(shape)}, not "
                f"{_layout(result)}"
            )
    if not hasattr(observation := _traced(env.observe, state), "shape"):
        yield "observe() must return one array"
    elif env.pixel_max and observation.ndim not in (2, 3):
        yield "with pixel_max, observe() must return [rows, columns] or [rows, columns, channels]"


def _play(env: Env, episodes: int) -> Iterator[str]:
    @jax.jit
    def advance(state: Any, action: Any, seed: Any) -> Any:
        step, again = (env.step(state, action, k) for k in jax.random.split(jax.random.key(seed)))
        same = jax.tree.leaves(jax.tree.map(lambda a, b: jnp.all((a == b) | (a != a)), step, again))
        return step, jnp.stack(same).all()

    look = jax.jit(lambda state: (env.observe(state), env.legal(state)))
    random, actions = np.random.default_rng(0), actions_of(env)
    discounts, turn_passed, ended = ((0, 1), (0, 1, -1))[env.num_players - 1], False, False
    for episode in range(episodes):
        state = env.reset(jax.random.key(episode))
        for _ in range(min(env.max_steps, _MOST_STEPS)):
            observation, legal = look(state)
            if not np.isfinite(observation).all():
                yield "observe() returned NaN or infinity"
            if env.pixel_max and not np.isin(observation, range(env.pixel_max + 1)).all():
                yield "observe() returned other than whole numbers from 0 to pixel_max"
            if not actions.listed:
                action = actions.spread(random.random(actions.shape, np.float32))
            elif np.any(legal):
                action = np.int32(random.choice(np.flatnonzero(legal)))
            else:
                yield "legal() allows no action in a state that is not finished"
                break
            (state, reward, discount), same = advance(state, action, random.integers(2**31))
            if not np.isfinite(reward):
                yield "step() returned a NaN or infinite reward"
            if env.deterministic and not same:
                yield "step() depends on its key, so the class must set deterministic = False"
            if float(discount) not in discounts:
                yield (
                    f"step() returned the discount {float(discount):g}. With num_players = "
                    f"{env.num_players} it must be one of {discounts}; γ belongs in the config"
                )
                return
            turn_passed |= bool(discount < 0)
            if discount == 0:
                ended = True
                break
    if env.num_players == 2 and not turn_passed:
        yield "the turn never passes: step() must return the discount −1 when the opponent is next"
    if env.num_players == 2 and not ended and env.max_steps <= _MOST_STEPS:
        yield "no game ended within max_steps: step() must return the discount 0 at the end"
