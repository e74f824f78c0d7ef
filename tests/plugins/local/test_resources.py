import pytest

psutil = pytest.importorskip("psutil")


@pytest.mark.parametrize(
    ("allowed", "quota", "limit"),
    [(16, "max 100000", None), (2, "max 100000", 2), (16, "350000 100000", 3), (16, "50000 100000", 1)],
)
def test_the_model_takes_no_more_threads_than_the_process_has_cores(monkeypatch, tmp_path, allowed, quota, limit):
    from kernel_app_plugins.local import resources

    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(resources, "_CGROUP", tmp_path)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 8)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda self: range(allowed), raising=False)
    assert resources.core_limit() == limit
