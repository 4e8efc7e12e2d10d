"""What code and what machine made a result."""

import functools
import hashlib
import json
import os
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import psutil

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "gymnasium", "mctx")
# Packages of environments, by the module that shows them to be in use.
_OF_ENVIRONMENTS = {
    "pyspiel": "open-spiel",
    "pettingzoo": "pettingzoo",
    "pgx": "pgx",
    "mujoco": "mujoco",
    "Box2D": "box2d",
    "ale_py": "ale-py",
    "minigrid": "minigrid",
    "popgym": "popgym",
    "dm_control": "dm-control",
    "minari": "minari",
}
PACKAGE = Path(__file__).parents[1]
_CHECKOUT = PACKAGE.parent


@functools.cache
def version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "not installed"


def libraries() -> list[str]:
    """Those that decide a result: ours, and those of environments that have been imported."""
    return [
        *LIBRARIES,
        *(name for module, name in _OF_ENVIRONMENTS.items() if module in sys.modules),
    ]


def versions() -> dict[str, str]:
    names = ("muzero", *libraries())
    return {"python": platform.python_version(), **{name: version(name) for name in names}}


def source_hash() -> str:
    """Of this package's Python files, as they are on disk."""
    files = sorted(PACKAGE.rglob("*.py"))
    return _hash_of(tuple((path, path.stat().st_mtime_ns) for path in files))


@functools.lru_cache(1)
def _hash_of(files: tuple[tuple[Path, int], ...]) -> str:
    digest = hashlib.sha256()
    for path, _ in files:
        digest.update(path.relative_to(PACKAGE).as_posix().encode())
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


def commit() -> str | None:
    """This package's commit, ending in `-dirty` if its code was edited. None for a plain wheel."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(
            ["git", "-C", _CHECKOUT, *arguments], text=True, stderr=subprocess.DEVNULL
        ).strip()

    try:
        if (_CHECKOUT / ".git").exists():
            edited = git("status", "--porcelain", "--", "muzero")
            return git("rev-parse", "HEAD") + ("-dirty" if edited else "")
        origin = json.loads(metadata.distribution("muzero").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    name = facts.get("model name") or platform.processor()
    if "cpu family" in facts:
        # Virtual machines give one name to generations whose arithmetic differs.
        name += f" (family {facts['cpu family']}, model {facts.get('model')})"
    elif "CPU part" in facts:
        name += f" (implementer {facts.get('CPU implementer')}, part {facts['CPU part']})"
    return name.strip()


def hardware() -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": processor(),
        "device": jax.devices()[0].device_kind,
        "cores": len(usable_cores()),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
    }


def describe() -> dict[str, Any]:
    return {
        "commit": commit(),
        "source": source_hash(),
        "versions": versions(),
        "hardware": hardware(),
    }


def sentence(made: dict[str, Any]) -> str:
    """The gist of `describe`."""
    machine = made["hardware"]
    return (
        f"Made at commit {made['commit'] or 'unknown'} with jax {made['versions']['jax']}, "
        f"on {machine['processor']}, device {machine['device']}."
    )
