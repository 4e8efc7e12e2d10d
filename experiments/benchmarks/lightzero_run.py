"""One run of LightZero's MuZero, for lightzero.py. It runs in LightZero's own environment.

Its wheel has no Connect Four, so the game is here, with the observations that its own has.
"""

import importlib
import json
import sys
from typing import Any

import gymnasium
import numpy as np
import torch
from ding.envs import BaseEnv, BaseEnvTimestep
from ding.utils import ENV_REGISTRY, deep_merge_dicts
from easydict import EasyDict
from measuring import Curve
from zoo.board_games.tictactoe.config import tictactoe_muzero_sp_mode_config as tictactoe
from zoo.classic_control.cartpole.config import cartpole_muzero_config as cartpole

Seen = dict[str, Any]


def support(scale: int) -> dict[str, int]:
    bins = 2 * scale + 1
    return {"support_scale": scale, "reward_support_size": bins, "value_support_size": bins}


HEADS = {f"{head}_head_hidden_channels": [32] for head in ("reward", "value", "policy")}
BOARD = {"observation_shape": (3, 6, 7), "action_space_size": 7, **HEADS}
GAME = {"td_steps": 42, "game_segment_length": 42, "replay_buffer_size": 100_000}
QUICK = {"batch_size": 64, "num_simulations": 16, "num_unroll_steps": 3}
# Changes to its CartPole config, and to its tic-tac-toe one. "own" for Connect Four gives the
# settings of connect4_muzero_sp_mode_config.py in its repository.
CHANGES = {
    ("cartpole", "own"): {},
    ("cartpole", "smaller"): QUICK
    | {"ssl_loss_weight": 0, "model": support(20) | {"self_supervised_learning_loss": False}},
    ("connect-four", "own"): GAME
    | {"num_simulations": 50, "num_unroll_steps": 5}
    | {"model": BOARD | support(300) | {"num_channels": 64}},
    ("connect-four", "smaller"): GAME
    | QUICK
    | {"update_per_collect": 20, "n_episode": 32, "collector_env_num": 32, "model": BOARD},
}


@ENV_REGISTRY.register("four")
class ConnectFour(BaseEnv):
    observation_space = gymnasium.spaces.Box(0, 1, (3, 6, 7))
    action_space = gymnasium.spaces.Discrete(7)
    reward_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, cfg: Any = None) -> None:
        self.reset()

    def reset(self) -> Seen:
        self.board, self.player = np.zeros((6, 7), int), 1
        return self.seen()

    def seen(self) -> Seen:
        planes = (self.board == self.player, self.board == 3 - self.player, self.player)
        observation = np.float32(np.broadcast_arrays(*planes)) / 2
        seen = {"observation": observation, "action_mask": np.int8(self.board[0] == 0)}
        return seen | {"to_play": self.player, "timestep": int((self.board > 0).sum())}

    def step(self, action: int) -> BaseEnvTimestep:
        self.board[(self.board[:, action] == 0).sum() - 1, action] = self.player
        bits = int("".join(map(str, np.pad(1 * (self.board == self.player), (0, 1)).flat)), 2)
        won = any(bits & bits >> d & bits >> 2 * d & bits >> 3 * d for d in (1, 7, 8, 9))
        result = {"eval_episode_return": float(won) * (3 - 2 * self.player)}
        self.player = 3 - self.player
        done = bool(won or self.board.all())
        return BaseEnvTimestep(self.seen(), np.array(won, np.float32), done, result)

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        """The game has no chance."""

    def close(self) -> None:
        """It holds nothing."""

    def __repr__(self) -> str:
        return "Connect Four"


def choose(policy: Any, seen: list[Seen]) -> list[int]:
    observations = torch.from_numpy(np.stack([x["observation"] for x in seen]))
    masks, movers = ([x[key] for x in seen] for key in ("action_mask", "to_play"))
    return [int(x["action"]) for x in policy.forward(observations, masks, movers).values()]


def balance(policy: Any, episodes: int) -> float:
    envs = gymnasium.vector.make("CartPole-v0", episodes, asynchronous=False)
    observations, going, total = envs.reset(seed=0)[0], np.ones(episodes, bool), 0
    while going.any():
        seen = [{"observation": x, "action_mask": np.ones(2), "to_play": -1} for x in observations]
        observations, _, ended, cut, _ = envs.step(choose(policy, seen))
        total, going = total + int(going.sum()), going & ~(ended | cut)
    return total / episodes


def right_moves(policy: Any, positions: list[tuple[str, list[int]]]) -> float:
    seen = []
    for moves, _ in positions:
        game = ConnectFour()
        for column in moves:
            game.step(int(column) - 1)
        seen.append(game.seen())
    chosen = zip(choose(policy, seen), positions, strict=True)
    return 100 * float(np.mean([action in right for action, (_, right) in chosen]))


def main(task: str, size: str, seed: int, limits: list[float], test: Any) -> None:
    curve, is_game = Curve(*limits), task == "connect-four"

    class Evaluator:
        """Stands in for its own, so that both libraries are measured alike."""

        def __init__(self, policy: Any, **_: Any) -> None:
            self.policy = policy

        def should_eval(self, updates: int) -> bool:
            return updates > 0

        def eval(self, save: Any, updates: int, steps: int) -> tuple[bool, None]:
            measure = right_moves if is_game else balance
            return updates > 0 and curve.is_over(lambda: measure(self.policy, test)), None

    base, entry = tictactoe if is_game else cartpole, "lzero.entry.train_muzero"
    config = EasyDict(deep_merge_dicts(base.main_config, {"policy": CHANGES[task, size]}))
    config.env.collector_env_num = config.policy.collector_env_num
    # On one core its worker processes would only slow it down, and their time would go uncounted.
    base.create_config.env_manager.type = "base"
    if is_game:
        ConnectFour.default_config = staticmethod(lambda: EasyDict(stop_value=2))
        base.create_config.env = EasyDict(type="four", import_names=[])
    importlib.import_module(entry).Evaluator = Evaluator
    torch.set_num_threads(1)
    sys.modules[entry].train_muzero([config, base.create_config], seed=seed)
    print(json.dumps(curve.points))


if __name__ == "__main__":
    main(*json.load(sys.stdin))
