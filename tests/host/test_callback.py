import jax
import numpy as np
import pytest

from muzero.core.kernel import on_cpu
from muzero.envs.host.callback import by_lane


@pytest.mark.parametrize("kernels", ["1", "0"])
def test_python_is_called_from_a_compiled_loop(kernels, monkeypatch):
    monkeypatch.setenv("MUZERO_KERNELS", kernels)
    seen = []

    def square(row, x):
        seen.append(x.item())
        row[:] = x**2

    def step(_, x):
        return jax.vmap(lambda x: by_lane(square, 1, np.float32, x))(x)

    result = jax.jit(lambda x: jax.lax.fori_loop(0, 2, step, x))(np.float32([[2], [3]]))
    assert result.tolist() == [[16], [81]]
    assert seen == [2, 3, 4, 9]


@pytest.mark.skipif(not on_cpu(), reason="only a CPU shares its buffers")
def test_a_callback_queues_no_copy_that_could_hang_one_core(monkeypatch):
    total = jax.jit(lambda x: by_lane(lambda row, x: row.fill(x.sum()), 1, np.float32, x))
    monkeypatch.setattr("jax._src.api.device_put", lambda *_: pytest.fail("a copy was queued"))
    assert total(np.ones(50_000, np.float32)) == 50_000
