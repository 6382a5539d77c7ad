import pytest

from whisper_ray.planner import host_memory

MIB = 2**20


@pytest.mark.parametrize(
    ("membership", "root", "limit", "used", "cache", "events"),
    [
        ("0::/pod/job", "", "memory.max", "memory.current", "inactive_file", "memory.events"),
        (
            "5:cpu:/\n4:memory:/pod/job",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
            "memory.oom_control",
        ),
    ],
    ids=["cgroup 2", "cgroup 1"],
)
def test_a_limit_above_us_counts_with_what_is_in_use(
    tmp_path, monkeypatch, membership, root, limit, used, cache, events
):
    pod = tmp_path / root / "pod"
    (pod / "job").mkdir(parents=True)
    (tmp_path / "membership").write_text(membership)
    (pod / "job" / limit).write_text("max\n")
    (pod / "job" / events).write_text("oom 4\noom_kill 3\n")
    (pod / limit).write_text(f"{100 * MIB}\n")
    (pod / used).write_text(f"{70 * MIB}\n")
    (pod / "memory.stat").write_text(f"anon 1\n{cache} {20 * MIB}\n")
    monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host_memory, "_MEMBERSHIP", tmp_path / "membership")
    assert (host_memory.available_bytes(), host_memory.kills()) == (50 * MIB, 3)
