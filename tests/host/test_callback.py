import jax
import numpy as np
import pytest

from muzero.core.kernel import on_cpu
from muzero.envs.host.callback import call_host


@pytest.mark.parametrize("kernels", ["1", "0"])
def test_python_is_called_from_a_compiled_loop(kernels, monkeypatch):
    monkeypatch.setenv("MUZERO_KERNELS", kernels)
    seen, shape = [], jax.ShapeDtypeStruct((), np.float32)

    def note(x):
        seen.append(x.tolist())
        return np.zeros((), np.float32)

    def step(_, x):
        call_host(note, shape, x)
        return jax.vmap(lambda x: call_host(np.square, shape, x, vmap_method="broadcast_all"))(x)

    result = jax.jit(lambda x: jax.lax.fori_loop(0, 2, step, x))(np.float32([2, 3]))
    assert result.tolist() == [16, 81]
    jax.effects_barrier()
    assert seen == [[2, 3], [4, 9]]


@pytest.mark.skipif(not on_cpu(), reason="only a CPU shares its buffers")
@pytest.mark.parametrize("vmap_method", [None, "sequential"])
def test_a_callback_queues_no_copy_that_could_hang_one_core(vmap_method, monkeypatch):
    shape = jax.ShapeDtypeStruct((), np.float32)
    total = jax.jit(lambda x: call_host(np.sum, shape, x, vmap_method=vmap_method))
    monkeypatch.setattr("jax._src.api.device_put", lambda *_: pytest.fail("a copy was queued"))
    assert total(np.ones(50_000, np.float32)) == 50_000
