import gc
import os
import signal
import tomllib
from contextlib import redirect_stderr
from types import SimpleNamespace

import jax
import psutil
import pytest

import muzero
from muzero.core import trust
from muzero.experiments.execution import worker
from tests.helpers import CORES, ROOT, TINY

QUICK_FLAGS = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"


def pytest_configure(config):
    # A shell starts background jobs with Ctrl-C ignored, which the commands would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A core for each pytest-xdist worker: XLA's small programs run faster that way.
    if CORES and (name := os.environ.get("PYTEST_XDIST_WORKER")):
        os.sched_setaffinity(0, {CORES[int(name.removeprefix("gw")) % len(CORES)]})
    # The older code generator compiles three times as fast. Later XLAs may not know the flag.
    if jax.__version__.startswith("0.10."):
        os.environ.setdefault("XLA_FLAGS", QUICK_FLAGS)
    # The workers share any GPU, which each would otherwise reserve whole.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Much of the time goes into compiling, which a second run of the tests is spared.
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # XLA reads its flags once, here.
    if jax.default_backend() != "cpu":
        # By default an accelerator multiplies matrices to about three digits.
        jax.config.update("jax_default_matmul_precision", "highest")
    # Tracing makes so many objects that collecting them would take a tenth of the time.
    gc.set_threshold(100_000, 20, 100)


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
    """Compiled programs would add up to many gigabytes."""
    if psutil.Process().memory_info().rss > 3e9:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def quick_compilation(request, monkeypatch):
    """Most tests spend their time compiling, so they skip most optimisation.

    Those marked `optimised` do not, and the processes that they start compile as a user's do.
    """
    quick = not request.node.get_closest_marker("optimised")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(quick))
    jax.config.update("jax_disable_most_optimizations", quick)
    if not quick:
        monkeypatch.delenv("XLA_FLAGS", raising=False)


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    """An experiment's jobs need not start Python and JAX anew, unless that is what is tested."""

    def start(plan_file, core=None, gpu=None):
        with plan_file.with_suffix(".log").open("a") as log, redirect_stderr(log):
            code = worker._work(plan_file)
        return SimpleNamespace(returncode=code, poll=lambda: code, communicate=lambda: None)

    monkeypatch.setattr(worker, "start", start)
    monkeypatch.setattr("sys.addaudithook", lambda hook: None)  # It could never be removed.
    monkeypatch.setattr("muzero.runs.process.cache_compilations", lambda: None)
