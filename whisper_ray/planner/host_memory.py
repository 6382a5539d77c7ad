"""How much host memory this process could still take, inside its container's limit."""

from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_NO_LIMIT = 2**60  # version 1 writes a huge number, and version 2 "max"


def available_bytes() -> int:
    return int(min([psutil.virtual_memory().available, *map(_headroom, cgroups())]))


def own_bytes() -> int:
    """What this process holds that is not a file's."""
    held = psutil.Process().memory_info()
    return int(held.rss - getattr(held, "shared", 0))


def kills() -> int:
    """Rises when the kernel kills a process here for want of memory."""
    files = [
        group / name for group in cgroups() for name in ("memory.events", "memory.oom_control")
    ]
    counters = [_table(file) for file in files if file.exists()] or [_table(Path("/proc/vmstat"))]
    return sum(counter.get("oom_kill", 0) for counter in counters)


def cgroups() -> Iterator[Path]:
    """This process's memory cgroup and those above it. Any of them may hold the limit."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            root, inner = _CGROUPS / ("memory" if controllers else ""), Path(name.lstrip("/"))
            yield from (root / path for path in (inner, *inner.parents))


def _headroom(group: Path) -> int:
    limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
    if not limit.isdecimal():
        return _NO_LIMIT
    used = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")
    stat = _table(group / "memory.stat")
    # Cached files are charged to the group, and are dropped before anything is killed.
    cached = sum(stat.get(f"total_{k}", stat.get(k, 0)) for k in ("active_file", "inactive_file"))
    return int(limit) - int(used or 0) + cached


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, _read(path).splitlines())}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
