"""What timing chooses on a GPU is kept beside the kernels."""

import pytest
import torch

import plait


def test_a_matmuls_choice_is_kept_on_disk_unless_deterministic(gpu, tmp_path, monkeypatch):
    if torch.cuda.get_device_capability(gpu) != (9, 0):
        pytest.skip("needs Hopper")
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path))
    a, b = (torch.ones(shape, dtype=torch.bfloat16) for shape in [(4096, 256), (256, 2048)])
    graph = plait.from_torch(lambda a, b: (a @ b).relu(), a, b)

    def choices():
        files = (path for path in tmp_path.rglob("*") if path.is_file())
        return [path.stat().st_ino for path in files if b"tile width" in path.read_bytes()]

    graph.compile(gpu, deterministic=True)
    assert choices() == []
    graph.compile(gpu)
    (first,) = choices()
    result = graph.compile(gpu)(a.to(gpu), b.to(gpu))
    assert choices() == [first]  # A store would have renamed a new file over it.
    assert (result == 256).all()
