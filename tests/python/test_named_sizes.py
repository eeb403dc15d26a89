import numpy as np
import pytest
import torch

import plait

N = plait.Dim("n", max=9)
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
def test_one_saved_clipped_gradient_takes_every_batch(device, tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.GELU(), torch.nn.Linear(7, 3))
    one = plait.from_torch(lambda model, x: model(x).square().sum(), model, torch.randn(5))
    one.clipped_grad(N, 0.7, wrt="model").save(tmp_path / "sized.pb")
    sized = plait.load(tmp_path / "sized.pb")
    assert sized.sizes == {"n": N}
    assert str(sized.inputs["x"]) == "f32[n,5]"
    program = sized.compile(device)
    model.to(device)
    for n in (4, 0, 7, 1, 9, 3):
        x = torch.randn(n, 5, device=device)
        expected = one.clipped_grad(n, 0.7, wrt="model").compile(device)(model, x)
        torch.testing.assert_close(list(program(model, x)), list(expected))


def test_capture_computes_with_sizes():
    def pairs(x):
        return plait.ops.mean(plait.ops.reshape(x, (x.shape[0] * 2, 3)), [0])

    graph = plait.capture(pairs, plait.TensorType("f32", (N, 6)))
    x = np.arange(30, dtype=np.float32).reshape(5, 6)
    np.testing.assert_allclose(graph.compile("cpu")(x), x.reshape(10, 3).mean(0))
    assert graph.specialize(n=5).inputs["x"].shape == (5, 6)
    with pytest.raises(plait.Error, match="'n'"):
        graph.compile("cpu")(np.zeros((10, 6), np.float32))


@pytest.mark.parametrize("test", [lambda n: n > 4, lambda n: n == 1, bool])
def test_a_branch_that_the_bounds_leave_open_is_an_error(test):
    with pytest.raises(plait.Error, match="bounds"):
        plait.capture(lambda x: x if test(x.shape[0]) else -x, plait.TensorType("f32", (N,)))


@pytest.mark.parametrize("export", [plait.Graph.stablehlo, plait.Graph.to_torch])
def test_exports_need_fixed_sizes(export):
    with pytest.raises(plait.Error, match="pecialize"):
        export(plait.capture(lambda x: -x, plait.TensorType("f32", (N,))))
