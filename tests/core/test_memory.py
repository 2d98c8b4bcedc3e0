import pytest

import marginfit as mf
from marginfit.core import memory

MB = 10**6
CONTAINER = {"memory.max": 300 * MB, "memory.stat": f"anon {100 * MB}\nfile {150 * MB}"}
BATCH_JOB = {"jobs/7/step/memory.max": "max"} | {f"jobs/7/{k}": v for k, v in CONTAINER.items()}
VERSION_1 = {
    "memory/memory.limit_in_bytes": 300 * MB,
    "memory/memory.stat": f"rss 0\ntotal_rss {100 * MB}",
}


@pytest.mark.parametrize(
    ("own", "files"),
    [("0::/", CONTAINER), ("0::/jobs/7/step", BATCH_JOB), ("4:memory:/docker/a\n0::/", VERSION_1)],
)
def test_a_control_groups_limit_is_respected(own, files, tmp_path, monkeypatch):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_group_limits", memory._group_limits.__wrapped__)
    memory.require_memory(199 * MB, "A job", "Use less.")
    with pytest.raises(mf.TooLargeError, match="needs 201 MB of memory, and 200 MB is free"):
        memory.require_memory(201 * MB, "A job", "Use less.")
