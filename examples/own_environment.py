"""From a wrapped Gymnasium environment to a trained agent, an imagined rollout and a plot.

python examples/own_environment.py [FOLDER] [STEPS]
"""

import sys
from pathlib import Path
from typing import Any

import gymnasium
from matplotlib.figure import Figure

import muzero


class StayCentred(gymnasium.Wrapper):
    """CartPole that pays less the further the pole leans."""

    def step(self, action: int) -> tuple[Any, ...]:
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, 1 - 4 * abs(observation[2]), terminated, truncated, info


def make_env() -> gymnasium.Env:
    return StayCentred(gymnasium.make("CartPole-v1", max_episode_steps=200))


def report(row: dict[str, float]) -> bool:
    """Gets every row of metrics. Returning True ends the run."""
    if "eval_return" in row:
        print(f"{row['env_steps']:>6} steps: {row['eval_return']:.1f}")
    return row.get("eval_return", 0) > 195


def main(out: str = "runs/own-environment", steps: str = "15000") -> None:
    config = {"preset": "cartpole", "steps": int(steps), "monitor": {"episodes": 3}}
    muzero.train(config, out, env=make_env, callbacks=[report])
    agent = muzero.load(out, env=make_env)
    print("Mean return:", muzero.evaluate(agent, episodes=5)["mean_return"])

    # Push right until the pole falls: in the environment, and in the model from one observation.
    env = make_env()
    observation, _ = env.reset(seed=0)
    state, over = agent.represent(observation), False
    real, imagined = [], []
    while not over:
        observation, reward, terminated, truncated, _ = env.step(1)
        real.append((reward, agent.predict(agent.represent(observation))[1]))
        state, reward = agent.dynamics(state, 1)
        imagined.append((reward, agent.predict(state)[1]))
        over = terminated or truncated

    figure, depths = Figure((8, 3), layout="constrained"), range(1, len(real) + 1)
    for i, axes in enumerate(figure.subplots(1, 2)):
        axes.plot(depths, [row[i] for row in real], "o-", label="real")
        axes.plot(depths, [row[i] for row in imagined], "s--", label="imagined")
        axes.set(xlabel="Pushes to the right", ylabel=("Reward", "The network's value")[i])
        axes.legend()
    figure.savefig(Path(out) / "imagined.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
