"""From a config to the parts that it describes."""

from muzero.networks.network import Network
from muzero.planners.policy import Policy
from muzero.runs.config import Config
from muzero.runs.env_names import make_task
from muzero.training.devices import Devices
from muzero.training.learner import Learner
from muzero.training.trainer import Trainer
from muzero.types import Task


def make_policy(config: Config, task: Task, explore: bool = False) -> Policy:
    network = Network(config.network, task.observation_shape, task.num_actions)
    discount = config.discount if task.num_players == 1 else -config.discount
    return Policy(network, config.search, discount, explore)


def make_trainer(config: Config) -> Trainer:
    task = make_task(config.env)
    policy = make_policy(config, task, explore=True)
    devices = Devices(config.devices)
    learner = Learner(policy.network, config.learn, config.targets, config.discount, devices)
    return Trainer(task, policy, learner, config.collect, config.replay, config.seed, config.steps)
