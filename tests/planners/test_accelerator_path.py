"""`MUZERO_KERNELS=0` runs on a CPU the code that an accelerator would."""

import jax
import pytest

import muzero
from tests.helpers import TINY


def by_both_paths(monkeypatch, function):
    found = []
    for kernels in "10":
        monkeypatch.setenv("MUZERO_KERNELS", kernels)
        jax.clear_caches()
        found.append(function(kernels))
    jax.clear_caches()
    return found


@pytest.mark.parametrize(
    ("planner", "env"),
    [
        ("alphabeta:depth=4", "tictactoe"),
        ("expectimax:depth=2", "pig:goal=10"),
        ("uct:simulations=60,solver=true", "tictactoe"),
        ("pretrained/hex:simulations=24,leaves=4,solver=true,reuse=true", None),
        ("pretrained/cartpole:search=puct", None),
    ],
)
@pytest.mark.long
def test_a_planner_finds_the_same_by_both_paths(planner, env, monkeypatch):
    jax.config.update("jax_disable_most_optimizations", True)
    (fused,), (plain,) = by_both_paths(
        monkeypatch, lambda _: muzero.analyze(planner, env=env, moves="")
    )
    assert plain["move"] == fused["move"]
    assert plain["value"] == pytest.approx(fused["value"], abs=1e-3)


def test_training_learns_the_same_by_both_paths(monkeypatch, tmp_path):
    def losses(kernels):
        rows = []
        muzero.train(
            "cartpole",
            tmp_path / kernels,
            overrides=TINY | {"steps": 80},
            callbacks=[lambda row: rows.append(row["loss"])],
        )
        return rows

    jax.config.update("jax_disable_most_optimizations", True)
    fused, plain = by_both_paths(monkeypatch, losses)
    assert len(fused) == 2 and plain == pytest.approx(fused, rel=1e-3)
