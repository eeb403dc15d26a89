"""Complex numbers and Fourier transforms against PyTorch on the CPU.

PLAIT_TORCH_DEVICE=cpu or =cuda runs Plait there.
"""

import os
import pickle

import numpy as np
import pytest
import science
import torch
from comparison import as_list, assert_same, check
from torch import fft, nn
from torch.nn import functional

import plait
import plait._torch.backend
from plait._torch.converters import CONVERTERS
from plait._torch.converters.complex_numbers import PART_BY_PART

DEVICE = os.environ.get("PLAIT_TORCH_DEVICE", "reference")
INDICES = torch.tensor([2, 0, 2])

# z and w are complex [3, 4], and x is real.
EXPRESSIONS = """
z + w, z - 2 * w, 1 - z, x - z, z + x[0], z + 1j, x * 1j, x + (2 - 1j), z * w, z * x, z * (2 + 3j)
z / w, x / z, 2 / z, z / 3, z / x, z / 2j, -z, torch.add(z, w, alpha=2j), torch.sub(x, z, alpha=3)
z.conj(), z.conj() * w, z.conj().imag, z.conj().resolve_conj(), z.conj_physical(), z.mH @ w, z.H
z.real, z.imag, z.abs(), z.angle(), z.sgn(), torch.complex(x, x[0]), torch.polar(x.abs(), x)
z.exp(), z.log(), z.sqrt(), z.rsqrt(), z.reciprocal(), z.square(), z.log2(), z.log10(), z.sigmoid()
z.sin(), z.cos(), z.tan(), z.sinh(), z.cosh(), z.tanh(), z**3, z**-2, z**0, z**1.5, z**w, 2**z, x**z
z == w, z != z, z == 0, z.isnan(), z.isinf(), z.isfinite(), z.bool(), torch.lerp(z, w, 0.25)
torch.view_as_real(z), torch.view_as_complex(x.view(3, 2, 2)), x.to(torch.cfloat), z.cdouble()
x.type_as(z), z.cdouble().cfloat(), z * x.double(), z.cdouble()[0, 0] * w, z.detach() * w
z.T, z.view(2, 6), z[1], z[:, ::2], z[None].expand(2, 3, 4), z.unbind(1), z.chunk(2, 1), z.flip(0)
torch.cat([z, x]), torch.stack([z, w], -1), z.roll(1, 1), z.repeat(1, 2), z.tril(), z.diagonal()
functional.pad(z, [1, 2]), functional.pad(z, [1, 0], value=2), functional.pad(z, [1, 1], "reflect")
z[i], z[:, i], z.index_select(0, i), z.gather(1, i[None]), z.index_add(0, i, w), z.diag_embed()
torch.where(x > 0, z, 1j), torch.where(x > 0, x.detach(), w), z.masked_fill(x > 0, 1 + 2j)
z.sum(), z.sum(0), z.mean(1, True), z.cumsum(1), x.detach().sum(dtype=torch.cfloat)
z.var(1), z.std(), z.unfold(1, 2, 1)
z.norm(), torch.linalg.vector_norm(z, 1, 0), torch.linalg.vector_norm(z, 2, -1, True), z.trace()
z @ w.T, z[0] @ w[0], torch.vdot(z[0], w[0]), torch.outer(z[0], w[1])
functional.linear(z, w, w[:, 0]), fft.fft(i), fft.irfft(z, 2, 0, "ortho")
torch.einsum("ij,kj->ik", z, w), torch.einsum("ij,kj,kl", z, w, z), torch.einsum("ij->j", z)
torch.addmm(z[:, :3], z, w.T, beta=2j, alpha=3), z + torch.ones_like(z), z * torch.tensor([1j])
fft.fft(z), fft.ifft(z, 6, 0), fft.fft(x, norm="ortho"), fft.ifft(x), fft.fft(z.conj(), 3)
fft.rfft(x), fft.rfft(x, 7, 0, "forward"), fft.irfft(z), fft.irfft(z, 7)
fft.hfft(z), fft.ihfft(x), fft.hfft2(z), fft.ihfftn(x), fft.fft2(z), fft.ifftn(z, (2, 5), (1, 0))
fft.rfft2(x), fft.irfft2(z), fft.irfft2(z, (4, 5)), fft.irfftn(z.view(2, 2, 3)), fft.irfft(x, 1)
fft.fft2(z, dim=(-1, -2)), fft.irfftn(z.view(2, 3, 2), dim=(1, 0, 2)), fft.rfftn(x, dim=(1, 0))
fft.rfftn(x.view(2, 1, 3, 2)), fft.irfftn(z.view(2, 1, 2, 3)), fft.fftshift(z), fft.ifftshift(z, 1)
"""


def random_complex(*shape):
    return torch.randn(shape, dtype=torch.cfloat)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("line", EXPRESSIONS.strip().split("\n"))
def test_ops(line):
    names = {"torch": torch, "fft": fft, "functional": functional, "i": INDICES}
    fn = eval(f"lambda z, w, x: ({line})", names)
    check(fn, random_complex(3, 4), random_complex(3, 4), torch.randn(3, 4), device=DEVICE)


def test_each_op_that_goes_part_by_part_has_a_converter():
    assert PART_BY_PART.keys() <= CONVERTERS.keys()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "lengths",
    [(1,), (2,), (29,), (64,), (74,), (1021,), (6, 1), (5, 7), (31, 8), (32, 32), (3, 4, 6)],
)
def test_transforms_of_any_length_and_of_any_spectrum(lengths, dtype):
    axes = range(-len(lengths), 0)
    options = {"s": lengths, "dim": tuple(axes), "norm": "ortho"}

    def transforms(x, z):
        half = z[..., : lengths[-1] // 2 + 1].clone()
        # The spectrum is read again after its transform.
        real = fft.irfftn(half, **options)
        return fft.fftn(z, **options), fft.rfftn(x, **options), real, half * real.mean()

    x = torch.randn(3, *lengths, dtype=dtype)
    check(transforms, x, torch.complex(x.flip(0), torch.randn_like(x)), device=DEVICE)


def test_the_slopes_at_zero_and_on_the_axes():
    z = torch.tensor([0, 2, -2, 2j, -2j], dtype=torch.cfloat)
    check(lambda z: (z.abs(), z.angle(), z.sgn(), z**2, z[1:].sqrt(), z[1:].log()), z)
    check(lambda z: (z.detach().sqrt(), z.detach().conj().sqrt(), z.detach() ** 2.5), z)


def test_a_quotient_whose_squares_would_overflow():
    z = random_complex(4)
    check(lambda a, b: (a * 1e30) / (b * 1e30), z, z.flip(0))


def test_writes_through_views():
    def fn(z, x):
        y = torch.zeros(3, 4, dtype=z.dtype)
        y[1:, ::2] = z[:2, :2]
        y[0] = x[0]
        y[2, 1] = 1j
        y.real.add_(x)
        y.imag[0] = 2
        y.conj()[:, 0] += z[:, 1]
        y.mH[1] = z[:, 2]
        y[INDICES[:2], 3] = z[0, :2]
        y[x > 1] = 3 - 1j
        torch.view_as_real(y)[2, :, 1] *= 3
        pairs = x.clone().view(3, 2, 2)
        torch.view_as_complex(pairs).add_(z[:, :2])
        return y.mul_(2j), pairs

    check(fn, random_complex(3, 4), torch.randn(3, 4), device=DEVICE)


@pytest.mark.parametrize("options", [{}, {"center": False}, {"normalized": True, "win_length": 6}])
def test_short_time_transforms(options):
    def there_and_back(x, window):
        spectrum = torch.stft(x, 8, 2, window=window, return_complex=True, **options)
        return spectrum, torch.istft(spectrum * spectrum.abs(), 8, 2, window=window, **options)

    window = torch.rand(options.get("win_length", 8)) + 0.5
    check(there_and_back, torch.randn(2, 21), window, device=DEVICE)


def test_windows_that_leave_a_gap_are_an_error_of_the_run():
    z, window = random_complex(5, 4), torch.ones(8)
    program = plait.from_torch(lambda z, w: torch.istft(z, 8, 4, window=w), z, window).compile(
        "cpu"
    )
    with pytest.raises(plait.Error, match="overlap"):
        program(z, window * 0)


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 8)
        angles = torch.outer(torch.arange(5.0), torch.tensor([1.0, 0.1]))
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles))

    def rotated(self, x):
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * self.turns).flatten(-2).type_as(x)

    def forward(self, x):
        query, key = map(self.rotated, self.project(x).chunk(2, -1))
        return ((query @ key.mT).softmax(-1) @ x).square().mean()


class FNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 6), nn.LayerNorm(6), nn.Linear(6, 2)

    def forward(self, x):
        x = self.first(x)
        return self.last(self.norm(x + fft.fftn(x, dim=(1, 2)).real)).square().mean()


MODELS = {
    "operator": lambda: science.make_workload("fourier_operator", small=True, device="cpu"),
    "rotary": lambda: (Rotary(), [torch.randn(3, 5, 4)]),
    "fnet": lambda: (FNet(), [torch.randn(3, 5, 4)]),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_models_loss_and_gradients(name):
    model, data = MODELS[name]()
    program = plait.from_torch(model, *data).value_and_grad("params").compile(DEVICE)
    assert_same(program(*data), science.pytorch_step((model, data))())


@pytest.mark.parametrize("name", MODELS)
def test_a_models_per_sample_gradients(name):
    model, data = MODELS[name]()
    batch = [x[:, None] for x in data]
    graph = plait.from_torch(model, *(x[0] for x in batch)).value_and_grad("params")
    each = [science.pytorch_step((model, list(example)))() for example in zip(*batch, strict=True)]
    expected = list(map(torch.stack, zip(*each, strict=True)))
    assert_same(graph.vmap(len(each)).compile(DEVICE)(*batch), expected)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_under_torch_compile(name):
    model, data = MODELS[name]()
    torch.compiler.reset()
    loss = torch.compile(model, backend="plait", fullgraph=True)(*data)
    found = [loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))]
    assert_same(found, science.pytorch_step((model, data))())
    assert not plait.explain(model, *data).fallbacks


def test_torch_compile_takes_and_gives_complex_tensors():
    def fn(z, w):
        w.mul_(1j)
        return fft.fft(z * w), z.conj(), z.abs()

    def results(fn):
        torch.manual_seed(0)
        z, w = random_complex(4).requires_grad_(), random_complex(4)
        first, *rest = fn(z.conj(), w)
        first *= 2
        loss = (first * rest[0]).imag.sum() + rest[1].sum()
        return [first, *rest, w, *torch.autograd.grad(loss, z)]

    torch.compiler.reset()
    assert_same(results(torch.compile(fn, backend="plait", fullgraph=True)), results(fn))


def test_derivatives_inside_the_function():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, z):
            context.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(context, cotangent):
            return 3 * context.saved_tensors[0].conj() * cotangent

    def fn(z):
        z = z.requires_grad_() * 1
        (slope,) = torch.autograd.grad(fft.fft(z * z).abs().sum(), z, create_graph=True)
        mapped = torch.vmap(lambda row: fft.irfft(row * row[0]))(z)
        return slope, mapped, Square.apply(z), torch.func.jvp(torch.exp, (z,), (z.conj(),))[1]

    check(lambda z: fn(z.clone()), random_complex(2, 3))


def test_a_program_takes_arrays_conjugates_and_pairs():
    z = random_complex(2, 3)
    graph = pickle.loads(pickle.dumps(plait.from_torch(lambda z: z * 1j, z)))
    assert graph.inputs == {"z": ("f32", (2, 3, 2))}
    program = graph.compile(DEVICE)
    assert_same([program(z.conj()), program(torch.view_as_real(z))], [z.conj() * 1j, z * 1j])
    result = program(np.asfortranarray(z.numpy()))
    assert result.dtype == np.complex64
    np.testing.assert_allclose(result, z.numpy() * 1j)
    tangents = graph.rewrite("jvp").compile(DEVICE)(z, z * 2)
    assert_same(tangents, [z * 1j, z * 2j])
    with pytest.raises(plait.Error, match="'out' is complex"):
        graph.vmap(2, out_axes={"out": -1})


def test_a_complex_buffer_is_updated():
    class Turning(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("phase", torch.ones(2, dtype=torch.cfloat))

        def forward(self, x):
            return self.phase.mul_(1j).real * x

    model, x = Turning(), torch.ones(2)
    plait.from_torch(model, x).compile(DEVICE)(x)
    assert model.phase.tolist() == [1j, 1j]


@pytest.mark.parametrize("axis", [0, 1])
def test_named_sizes(axis):
    def fn(z):
        return fft.ifft(fft.fft(z, norm="ortho").exp()), fft.irfft(z), fft.rfft(z.real)

    dims = {"z": {axis: plait.Dim("n", min=2, max=64)}}
    program = plait.from_torch(fn, random_complex(4, 4), dims=dims).compile(DEVICE)
    for size in (3, 5, 6, 7, 9, 11, 12):
        z = random_complex(4, size).transpose(1, axis) / 2
        assert_same(program(z), fn(z))


def test_autocast_leaves_complex_products_alone():
    z = random_complex(4, 4)
    program = plait.from_torch(lambda z: fft.fft(z @ z), z).autocast("bf16").compile(DEVICE)
    assert_same(as_list(program(z)), [fft.fft(z @ z)])


def test_normal_draws_have_a_variance_of_one():
    z = random_complex(20000)
    drawn = plait.from_torch(torch.randn_like, z).compile(DEVICE)(z, plait.make_key(0))
    assert abs(drawn.var() - 1) < 0.04
    assert abs((drawn * drawn).mean()) < 0.04


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (torch.linalg.inv, "linalg_inv.*complex"),
        (torch.acos, "acos.*complex"),
        (lambda z: z.index_add(0, INDICES, z, alpha=1j), "index_add.*complex factor"),
        (lambda z: z * z[0, 0].item(), "Python value"),
        (lambda z: z.chalf() * 2, "complex32"),
    ],
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_the_rest_is_refused_by_name(fn, words):
    with pytest.raises(plait.Error, match=words):
        plait.from_torch(fn, random_complex(3, 3))
