"""The contract that every `Env` must keep."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from muzero.core import turns
from muzero.core.env import Env, actions_of, offers
from muzero.core.errors import UserError, cause_of

_MOST_STEPS = 200
_DRAWS = 1024
_STUCK = "redeal() always returns the true state, which the mover cannot know"


def check_env(env: Any, episodes: int = 10) -> None:
    """Play random episodes, and raise `UserError` saying what `env` gets wrong, if anything."""
    if not isinstance(env, Env):
        raise UserError(
            f"expected a muzero.Env, or a kind in docs/environments.md, got {env!r:.80}"
        )
    try:
        faults = list(_declarations(env)) or list(_shapes(env)) or list(_play(env, episodes))
    except UserError as error:
        faults = [str(error)]
    if faults:
        lines = "".join(f"\n  - {fault}" for fault in dict.fromkeys(faults))
        raise UserError(f"{type(env).__name__} is not a valid environment:{lines}")


def _declarations(env: Env) -> Iterator[str]:
    has_vectors = not env.num_actions and env.action_space is not None
    if has_vectors and actions_of(env).num_discrete:
        yield "for a Discrete action_space, set num_actions to its size"
    if has_vectors and offers(env, "legal"):
        yield "legal() needs num_actions: vectors of actions have no mask"
    if not (isinstance(env.pixel_max, int) and 0 <= env.pixel_max <= 255):
        yield f"pixel_max must be an int from 0 to 255, not {env.pixel_max!r}"
    for name in ("num_actions", "max_steps")[has_vectors:]:
        value = getattr(env, name, None)
        if not isinstance(value, int | np.integer) or value < 1:
            yield f"{name} must be a positive int, not {value!r}"
    listing = [offers(env, name) for name in ("outcome_probabilities", "step_with_outcome")]
    if any(listing) and not all(listing):
        yield "outcome_probabilities() and step_with_outcome() go together"
    if any(listing) and env.deterministic:
        yield "it lists outcomes, so the class must set deterministic = False"
    if not isinstance(env.num_players, int | np.integer) or env.num_players < 1:
        yield f"num_players must be a positive int, not {env.num_players!r}"
    elif turns.seats(env) and not offers(env, "mover"):
        yield "with num_players above 2, general_sum or hidden_information, it needs mover()"
    if env.hidden_information and not (env.num_players > 1 and offers(env, "view")):
        yield "hidden_information needs several players, and view(). For one, see hides_state"


def _traced(method: Callable[..., Any], *args: Any) -> Any:
    try:
        return jax.eval_shape(method, *args)
    except Exception as error:
        raise UserError(f"{method.__name__}() fails under jax.jit ({cause_of(error)})") from error


def _layout(tree: Any) -> Any:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)


def _uses_key(env: Env, state: Any) -> bool:
    """However rarely. Over a batch of keys, vmap knows whether any result depends on them."""
    keys = jax.random.split(jax.random.key(0))
    over_keys = jax.vmap(env.step, (None, None, 0), None)
    try:
        jax.eval_shape(over_keys, state, actions_of(env).random(keys[0], ()), keys)
    except ValueError as error:
        return "out_axes" in str(error)
    return False


def _shapes(env: Env) -> Iterator[str]:
    key = jax.random.key(0)
    state = _traced(env.reset, key)
    step = _traced(env.step, state, actions_of(env).random(key, ()), key)
    if getattr(step, "_fields", None) != ("state", "reward", "discount"):
        yield "step() must return muzero.Step(state, reward, discount)"
        return
    if _layout(step.state) != _layout(state):
        yield f"step() turns the state from {_layout(state)} into {_layout(step.state)}"
    if env.deterministic and _uses_key(env, state):
        yield "step() depends on its key, so the class must set deterministic = False"
    results = [
        ("step()'s reward", step.reward, (env.num_players,) if turns.seats(env) else (), None),
        ("step()'s discount", step.discount, (), None),
        ("legal()", _traced(env.legal, state), (env.num_actions,), "bool"),
        ("heuristic()", _traced(env.heuristic, state), (), None),
        ("move_order()", _traced(env.move_order, state), (env.num_actions,), None),
    ]
    if turns.seats(env):
        results.append(("mover()", _traced(env.mover, state), (), None))
    if offers(env, "redeal") and _layout(_traced(env.redeal, state, key)) != _layout(state):
        yield "redeal() must return a state like the one that it gets"
    if offers(env, "key"):
        results.append(("key()", _traced(env.key, state), (2,), "uint32"))
    for name, result, shape, dtype in results:
        if getattr(result, "shape", None) != shape or (dtype and result.dtype != dtype):
            yield (
                f"{name} must be {dtype or 'a number'} of shape {list(shape)}, not "
                f"{_layout(result)}"
            )
    if offers(env, "outcome_probabilities"):
        action = actions_of(env).random(key, ())
        if len(getattr(_traced(env.outcome_probabilities, state, action), "shape", ())) != 1:
            yield "outcome_probabilities() must return one array of shape [C]"
        listed = _traced(env.step_with_outcome, state, action, np.int32(0))
        if _layout(getattr(listed, "state", None)) != _layout(state):
            yield "step_with_outcome() must return a muzero.Step like that of step()"
    if not hasattr(observation := _traced(env.observe, state), "shape"):
        yield "observe() must return one array"
    elif env.pixel_max and observation.ndim not in (2, 3):
        yield "with pixel_max, observe() must return [rows, columns] or [rows, columns, channels]"


def _matches(env: Env, state: Any, action: Any, seed: Any) -> tuple[Any, ...]:
    """[C] The odds, [draws, C] which outcomes `step` gave, and [C, C] which are the same."""

    def equal(one: Any, other: Any) -> Any:
        pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
        return jnp.stack([jnp.isclose(a, b, atol=1e-6).all() for a, b in pairs]).all()

    odds = env.outcome_probabilities(state, action)
    listed = jax.vmap(partial(env.step_with_outcome, state, action))(jnp.arange(len(odds)))
    drawn = jax.vmap(partial(env.step, state, action))(
        jax.random.split(jax.random.key(seed), _DRAWS)
    )
    among = jax.vmap(lambda step: jax.vmap(partial(equal, step))(listed))
    return odds, among(drawn), among(listed)


def _outcome_faults(odds: Any, drawn: Any, same: Any) -> Iterator[str]:
    if not (odds.min() >= 0 and abs(odds.sum() - 1) < 1e-4):
        yield f"outcome_probabilities() must be at least 0 and sum to 1, not to {odds.sum():.4g}"
    elif not drawn[:, odds > 0].any(1).all():
        yield "step() returned something that is none of the listed outcomes"
    else:
        expected = (same @ odds).clip(0, 1)
        # Six standard deviations: chance alone would hardly ever raise this.
        allowed = 6 * np.sqrt(expected * (1 - expected) / _DRAWS) + 6 / _DRAWS
        if (np.abs(drawn.mean(0) - expected) > allowed).any():
            yield "step() does not give the outcomes as often as outcome_probabilities() says"


def _secrets(env: Env, state: Any, key: Any) -> dict[str, Any]:
    """Faults of a game with hidden information, each with whether this state shows it."""
    seen = env.observe(state)
    faults = {"observe() is not the mover's view()": seen != env.view(state, env.mover(state))}
    if offers(env, "redeal"):
        world = env.redeal(state, key)
        for look in (env.observe, env.legal, env.mover):
            faults[f"redeal() changes what {look.__name__}() gives"] = look(world) != look(state)
        pairs = zip(jax.tree.leaves(state), jax.tree.leaves(world), strict=True)
        faults[_STUCK] = jnp.stack([jnp.all(a == b) for a, b in pairs]).all()
    return {fault: jnp.any(is_shown) for fault, is_shown in faults.items()}


def _play(env: Env, episodes: int) -> Iterator[str]:
    @jax.jit
    def advance(state: Any, action: Any, seed: Any) -> Any:
        return env.step(state, action, jax.random.key(seed))

    look = jax.jit(lambda state: (env.observe(state), env.legal(state)))
    matches = offers(env, "outcome_probabilities") and jax.jit(partial(_matches, env))
    secrets: Any = jax.jit(partial(_secrets, env)) if env.hidden_information else lambda *_: {}
    random, actions = np.random.default_rng(0), actions_of(env)
    discounts, turn_passed, ended = turns.discounts(env), False, False
    stuck = []
    for episode in range(episodes):
        state = env.reset(jax.random.key(episode))
        for time in range(min(env.max_steps, _MOST_STEPS)):
            observation, legal = look(state)
            if not np.isfinite(observation).all():
                yield "observe() returned NaN or infinity"
            if env.pixel_max and not np.isin(observation, range(env.pixel_max + 1)).all():
                yield "observe() returned other than whole numbers from 0 to pixel_max"
            if actions.num_discrete and not np.any(legal):
                yield "legal() allows no action in a state that is not finished"
                break
            shown = secrets(state, jax.random.key(random.integers(2**31)))
            stuck.append(shown.pop(_STUCK, False))
            yield from filter(shown.get, shown)
            if turns.seats(env) and int(env.mover(state)) not in range(env.num_players):
                yield "mover() must return a seat from 0 to num_players − 1"
            action: Any = np.asarray(actions.any_legal(random, legal), actions.dtype)
            if matches and (time < 5 or time % 20 == 0):
                found = jax.device_get(matches(state, action, 1000 * episode + time))
                if faults := list(_outcome_faults(*found)):
                    yield from faults
                    return
            state, reward, discount = advance(state, action, random.integers(2**31))
            if not np.isfinite(reward).all():
                yield "step() returned a NaN or infinite reward"
            if float(discount) not in discounts:
                yield (
                    f"step() returned the discount {float(discount):g}. With num_players = "
                    f"{env.num_players}{' and mover()' * bool(turns.seats(env))} it must be one of "
                    f"{discounts}; γ belongs in the config"
                )
                return
            turn_passed |= bool(turns.next_seat(0, discount))
            if discount == 0:
                ended = True
                break
    if stuck and all(stuck):
        yield _STUCK
    if -1 in discounts and not turn_passed:
        yield "the turn never passes: step() must return the discount −1 when the opponent is next"
    if env.num_players > 1 and not ended and env.max_steps <= _MOST_STEPS:
        yield "no game ended within max_steps: step() must return the discount 0 at the end"
