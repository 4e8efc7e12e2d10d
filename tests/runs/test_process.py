"""What a command does to its process and machine: the cache, the address and the GPUs."""

from types import SimpleNamespace

from muzero.experiments.execution import local
from muzero.runs import process
from tests.helpers import python


def test_a_damaged_cache_entry_is_replaced(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    code = (
        "import jax; from muzero.runs.process import cache_compilations; cache_compilations()\n"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0)\n"
        "def double(x): return 2 * x\n"
        "print(jax.jit(double)(4))"
    )
    python(code, XDG_CACHE_HOME=str(tmp_path))
    (entry,) = tmp_path.glob("muzero/*/jit_double-*cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert [python(code, XDG_CACHE_HOME=str(tmp_path)) for _ in range(2)] == ["8\n", "8\n"]
    assert entry.stat().st_size > 20


def test_a_coordinator_binds_to_loopback_only_when_asked_to(monkeypatch):
    assert process._bind_address("localhost:7") == "localhost:7"
    assert process._bind_address("node1:7") is None
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:7")
    assert process._bind_address("localhost:7") is None


def test_workers_are_spread_over_the_gpus_and_capped(monkeypatch):
    given = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(local.jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(local.jax, "local_device_count", lambda: 2)
    monkeypatch.setattr(local, "usable_cores", lambda: list(range(64)))
    monkeypatch.setattr(local.worker, "start", lambda plan, core, gpu: given.append(gpu))
    executor = local.Local(None)
    executor.submit([SimpleNamespace(file=str, plan=SimpleNamespace(runs={}))] * 20)
    executor.ended()
    assert given == ["3", "5"] * 4
