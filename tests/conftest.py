import gc
import os
import signal
import tomllib

import jax
import pytest

import muzero
from muzero.core import trust
from tests.helpers import CORES, ROOT, TINY


def pytest_configure(config):
    # A shell starts background jobs with Ctrl-C ignored, which the commands would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A core for each pytest-xdist worker: XLA's small programs run faster that way.
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and CORES:
        os.sched_setaffinity(0, {CORES[int(worker.removeprefix("gw")) % len(CORES)]})
    # Half of the time goes into compiling, which a second run of the tests is spared.
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session", autouse=True)
def trusted_names(tmp_path_factory):
    """A user who has named the toy environments of the stored runs, and nothing else."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))
    for path in ROOT.glob("tests/fixtures/*/*/config.toml"):
        trust.grant(tomllib.loads(path.read_text()))


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished CartPole run. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("run") / "tiny"
    jax.config.update("jax_disable_most_optimizations", True)
    muzero.train("cartpole", folder, overrides=TINY)
    return folder


@pytest.fixture(scope="module", autouse=True)
def little_to_keep():
    """Compiled programs would add up to gigabytes, and slow every collection of garbage."""
    jax.clear_caches()
    gc.collect()


@pytest.fixture(autouse=True)
def quick_compilation(request, monkeypatch):
    """Tiny training runs spend their time compiling, so they skip most optimisation."""
    # The search and the games are tested as users run them.
    quick = request.path.parent.name not in ("search", "envs", "planners")
    quick &= "two_processes" not in request.node.name
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(quick))
    jax.config.update("jax_disable_most_optimizations", quick)
