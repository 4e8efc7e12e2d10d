"""The parts for starts and seats, through their examples."""

from contextlib import closing

import jax
import numpy as np
import pytest

import muzero
from examples.league import League
from examples.restarts import Restarts
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.training.acting.actors import EVALUATION, Phase
from tests.helpers import TINY

KEYS = TINY | {"collect.envs": 16, "replay.capacity": 800, "collect.random_opening": 0}


def second_iteration(keys, phase):
    with closing(make_trainer(load_config("game", KEYS | keys))) as trainer:
        state, _ = trainer.iterate(trainer.start())
        given = (state.learner.weights, state.episodes, np.zeros(2, np.uint32), phase)
        return jax.device_get(trainer.collector.collect(*given)[1].records)


@pytest.mark.parametrize(("share", "least", "most"), [(0.0, 0, 0), (1.0, 0.5, 1)])
def test_new_episodes_start_where_the_part_says(share, least, most):
    steps = second_iteration({"collect.starts": Restarts(share)}, Phase(np.float32(0)))
    first = steps.observation[1:][steps.discount[:-1] == 0]
    assert least <= first[..., :2].any((1, 2, 3)).mean() <= most and len(first) > 8


@pytest.mark.parametrize(
    ("phase", "least", "most"), [(Phase(np.float32(0)), 0.1, 0.45), (EVALUATION, 0, 0)]
)
def test_an_opponents_moves_teach_the_policy_nothing(phase, least, most):
    steps = second_iteration({"collect.seats": League(2)}, phase)
    assert least <= (steps.policy.sum(-1) == 0).mean() <= most


def test_what_the_parts_keep_is_resumed(tmp_path):
    keys = KEYS | {"steps": 640, "collect.starts": Restarts(), "collect.seats": League(2)}
    whole = muzero.train("game", tmp_path / "whole", overrides=keys)
    muzero.train("game", tmp_path / "cut", overrides=keys, callbacks=[lambda row: "loss" in row])
    resumed = muzero.train("game", tmp_path / "cut", overrides=keys, resume=True)
    assert resumed["params_sha256"] == whole["params_sha256"]


def test_a_part_that_changes_its_shapes_is_named(tmp_path):
    class Growing(Restarts):
        def update(self, kept, steps, progress):
            return steps.state

    with pytest.raises(muzero.UserError, match=r"starts object:Growing fails.*keep the shapes"):
        muzero.train("game", tmp_path, overrides=KEYS | {"collect.starts": Growing()})
