"""Calls of PyTorch that between them reach every converter and decomposition.

Commas and line ends part the calls. The names in TENSORS become the arguments of a call.
"""

import math
from typing import Any

import torch


def _tensors() -> dict[str, Any]:
    torch.manual_seed(0)
    floats = {
        "s": (), "v": (4,), "w": (4,), "u": (3,), "x": (3, 4), "y": (3, 4), "m": (4, 3),
        "col": (3, 1), "cube": (2, 3, 4), "other": (2, 4, 3), "none": (0, 4),
        "line": (2, 4, 7), "img": (2, 4, 5, 6), "vol": (1, 4, 3, 4, 5),
        "k1": (4, 2, 3), "k2": (4, 2, 2, 3), "k3": (4, 2, 2, 1, 2),
        "q": (2, 4, 3, 8), "k": (2, 4, 5, 8), "val": (2, 4, 5, 6), "bias": (3, 5),
    }  # fmt: skip
    tensors = {name: torch.randn(shape, dtype=torch.float64) for name, shape in floats.items()}
    squares = tensors["cube"][..., :3]
    return tensors | {
        "sq": squares + 3 * torch.eye(3),
        "spd": squares @ squares.mT + torch.eye(3),
        "p": torch.rand(3, 4, dtype=torch.float64) * 0.8 + 0.1,
        "edge": torch.tensor([-6, -3, -1, -0.5, 0, 0, 0.5, 1, 1.5, 2.5, 3, 6, 30]).double(),
        "odd": torch.tensor([-math.inf, math.nan, math.inf, -0.0, 2]).double(),
        "f": torch.randn(3, 4),
        "many": torch.ones(20000),
        "fs": torch.tensor(1.001),
        "h": torch.tensor([1, 0.1, -3, 100]).half(),
        "bh": torch.randn(3, 4).bfloat16(),
        "n": torch.tensor([-7, -2, 0, 5]),
        "d": torch.tensor([2, -3, 4, -2], dtype=torch.int32),
        "byte": torch.tensor([0, 3, 200, 255], dtype=torch.uint8),
        "i": torch.tensor([2, 0, 2]),
        "once": torch.tensor([2, 0]),
        "neg": torch.tensor([-1, 0, -3]),
        "one": torch.tensor(1),
        "ij": torch.tensor([[2, 0], [1, 2]]),
        "labels": torch.tensor([1, -100, 3]),
        "grid": torch.randint(3, (2, 4)),
        "b": torch.tensor([True, False, True, False]),
        "c": torch.tensor([True, True, False, False]),
        "mask": torch.tensor([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 1]]).bool(),
        "seen": torch.tensor([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]]).bool(),
    }


TENSORS = _tensors()

ELEMENTWISE = """
x.abs(), edge.abs(), n.abs(), -x, -n, edge.relu(), n.relu(), edge.sign(), n.sgn(), b.sign()
p.reciprocal(), p.sqrt(), p.rsqrt(), p.log(), p.log1p(), p.log2(), p.log10(), p.erfinv(), x.exp()
x.expm1(), x.exp2(), x.sigmoid(), x.erf(), x.tanh(), x.sinh(), x.cosh(), n.exp(), b.cos(), x.sin()
x.cos(), x.tan(), p.asin(), p.acos(), x.atan(), x.deg2rad(), x.rad2deg(), x.atan2(y), edge.floor()
edge.asinh(), n.arcsinh(), (p + 1).acosh(), p.atanh(), edge.erfc(), x.hypot(v), x.hypot(s)
p.logit(), p.logit(0.3), edge.logit(1e-6), torch.special.logit(p, -1), n.logit(0.1), p.logit(0.7)
edge.ceil(), edge.round(), edge.trunc(), edge.frac(), n.floor(), x.round(decimals=1), odd.isnan()
odd.isinf(), odd.isfinite(), odd.isposinf(), odd.isneginf(), n.isnan(), n.isfinite()
odd.nan_to_num(1, 2, 3), odd.detach().sign(), odd.detach().relu(), odd.detach().clamp(0, 1), ~b, ~n
~byte, x.logical_not(), b & c, b | c, b ^ c, n & d, n | 3, byte ^ 9, n & 6, b | True
n.logical_and(v), b.logical_or(n), n.logical_xor(c), b + c, b * c, b.maximum(c), b.minimum(c)
x == y, x != 0, x < v, x <= 0.5, x > y, x >= 0, n == 0, n != d, n < 0.5, n <= d, b > 0, b >= c
x + v, x.add(y, alpha=-2.5), n.add(3, alpha=2), x - 1, x.sub(col, alpha=3), 2 - x, torch.rsub(x, y)
x * y, x * 3, n * 0.5, x / p, 2 / p, n / d, n / 2, b * 2.5, b + 1, byte + byte, byte * d, v * b
aten.add.Scalar(x, 2), aten.sub.Scalar(x, 2, 3), aten.mul.Scalar(x, 2), aten.div.Scalar(x, 3)
n // d, n % d, n % -3, n.fmod(d), n.fmod(3), n.div(d, rounding_mode="trunc"), (x // p).detach()
7 % d, x % p, x % -0.7, x.fmod(-p), edge.fmod(4), x.div(p, rounding_mode="trunc")
x.div(-0.3, rounding_mode="floor"), n.div(-2, rounding_mode="floor"), x**2, x**3, p**0.5, p**-0.5
p**-1, p**1.7, edge**0, edge**1, p**y, 2**x, n**3, n**0, n**2.0, edge.maximum(edge.flip(0))
edge.minimum(-edge), torch.max(x, v), n.maximum(v), edge.clamp(-1, 1), edge.clamp(min=0)
edge.clamp_max(0.5), edge.clamp_min(1), edge.clamp(2, 1), x.clamp(-p, p), x.clamp_min(v)
x.clamp_max(v), n.clamp(-3, 1), n.clamp(max=0.5), x.clamp(p, -p), torch.where(mask, x, v)
torch.where(b, 1, 0), torch.where(b, 1.5, n), torch.where(mask, x, 0), x.masked_fill(b, -math.inf)
x.masked_fill(mask, s), n.masked_fill(b, 2.7), c.masked_fill(b, 0), x.addcmul(y, v, value=2)
x.addcdiv(y, p, value=-1), x.lerp(y, 0.3), x.lerp(y, p), x.square(), torch.logaddexp(x * 500, v)
torch.logaddexp(edge, -edge), torch.xlogy(edge, edge.abs() + 1), x.float(), f.double(), x.long()
n.bool(), x.bool(), f.half(), f.to(x), n.type_as(x), f.to("cpu"), x.to("cpu", torch.float32)
aten._to_copy(f, dtype=torch.float64), x.clone(), x.t().contiguous(), odd.fmax(odd.roll(1))
edge.fmin(-edge), x.dist(y, 3), x.detach().heaviside(y.detach()), torch.isin(n, d), x.detach() * x
aten.alias(x), x.data * x, x.to(torch.float64)
aten.to(f, dtype=torch.float64, layout=torch.strided)
"""

# A tensor without axes counts for less in PyTorch's promotion than in Plait's.
PROMOTION = """
h * fs, fs + h, h / s, f * s, byte + one, d * one, n * fs, s * fs, h.maximum(fs), h.clamp(max=fs)
h == fs, h < fs, h == 0.1, h > 1e-9, torch.where(b, h, fs), byte // one, h * n, h + bh, h * 1e-7
h + 1e9, h * 0.1, bh * 0.3, bh.masked_fill(mask, -1e9), torch.cat([h, n]), torch.stack([v, h])
h * torch.tensor(2.5), n * torch.tensor(2.5), byte * torch.tensor(3), h.clone().add_(f[0]), bh.sum()
bh.mean(1), bh.softmax(1, torch.float32), h.sum(dtype=torch.float64), d.sum(dtype=d.dtype)
byte.char() * 3, (n * 9000).short() + byte, byte.char() + byte, byte.char().abs(), ~byte.short()
(x * 200).char(), byte.char() // d.char(), byte.char().sum(), byte.char().sort(), n.short() * f
F.layer_norm(bh, [4], f[0], f[1]), F.group_norm(bh, 2, f[0], f[1]), F.mse_loss(bh.float(), f)
"""

ACTIVATIONS = """
F.gelu(edge), F.gelu(edge, approximate="tanh"), F.silu(edge), F.logsigmoid(edge), F.mish(edge)
F.elu(edge, 0.7), F.selu(edge), F.celu(edge, 0.5), F.leaky_relu(edge, 0.2), F.prelu(line, v)
F.softplus(edge), F.softplus(edge, 2, 1), F.softplus(x, -1), F.softplus(f), F.softsign(edge)
F.hardtanh(edge), F.relu6(edge), F.hardsigmoid(edge.float()), F.hardswish(edge)
F.hardtanh(n, -1, 3), F.threshold(edge, 0.5, 9), F.hardshrink(edge), F.softshrink(edge)
F.tanhshrink(x), F.glu(x), x.softmax(0), cube.log_softmax(1), s.softmax(0), F.softmin(x, -1)
F.dropout(x, 0.5, False)
0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))
0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (y + 0.044715 * torch.pow(x, 3.0))))
"""

SHAPES = """
x.view(2, -1), x.t().reshape(-1), cube.flatten(1), x.unflatten(1, (2, 2)), s.flatten(), x.view_as(m)
col.squeeze(), col.squeeze(0), col.squeeze((0, 1)), x.unsqueeze(-1), x.reshape_as(m)
none.view(4, 0), col.expand(2, -1, 4), v.expand_as(x), cube.permute(-1, 0, 1), cube.transpose(0, -1)
v.t(), x.T, cube.mT, cube.movedim(0, 2), s.transpose(0, -1), aten._unsafe_view(x, [12])
x.broadcast_to(2, 3, 4), x[1], x[:, -1], x[1:], x[:, ::3], x[-2:9], x[2:1], cube[..., None, 1:3]
x.narrow(1, -3, 2), x[:], x.split(3, 1), x.split([1, 0, 2]), x.chunk(2), x.unbind(1)
x.tensor_split(3, 1), x.unsafe_split(2), torch.cat([x, none, y]), torch.cat([x, x.new_empty(0)], -1)
torch.hstack([x, col]), torch.stack([x, y], -1), x.flip(0, -1), s.flip(0), x.roll(5)
x.roll((1, -1), (0, 1)), x.rot90(), x.repeat(2, 1, 2), x.tile(2), x.repeat_interleave(2, -2)
x.repeat_interleave(2), x.repeat(0, 1), cube.tril(), x.triu(1), mask.tril(-1)
cube.diagonal(1, 2, 0), x.diagonal(-1), x.diagonal(7), x.trace(), v.diag(), x.diag(1)
x.diag_embed(1), line.unfold(-1, 3, 2), line.unfold(1, 2, 1), F.pad(x, (1, 2))
F.pad(x, (-1, 2, 1, -2), value=3), F.pad(n, (1, 1), value=2.5), F.pad(b, (0, 1))
F.pad(img, (2, 1, 0, 3), "reflect"), F.pad(line, (3, -1), "replicate")
F.pad(line, (1, 2), "circular"), aten.constant_pad_nd(x, [0, 1], 2)
torch.meshgrid(u, v, indexing="xy"), torch.broadcast_tensors(col, v), F.pixel_shuffle(img, 2)
F.pixel_unshuffle(q[:, :, :2], 2), F.channel_shuffle(img, 2), F.fold(line[..., :6], (3, 4), 2)
F.unfold(img, 2, padding=1, stride=2), x + torch.arange(4), x * torch.eye(3, 4), torch.zeros_like(x)
x + torch.special.airy_ai(torch.ones(4)), x.new_full((2,), 3)
v * torch.polar(torch.ones(4), torch.ones(4)).real
"""

INDEXING = """
x[i], x[:, neg], x[i, neg], x[ij], cube[:, i, neg], cube[one, :, ij], img[:, ij, :, once], x[one]
cube[..., -one, None, one], x[[0, 2]], x[[0, 1], [3, -1]], x[i[:, None], d[:1]], cube[1, i]
img[:, :, i, i], x[torch.arange(2)], x.index_select(1, i), x.index_select(0, one)
x.index_select(1, torch.arange(1, 3)), x.take_along_dim(ij[:1].T[:1], 1), x.gather(1, ij)
x.gather(0, ij[:1]), x.gather(-1, ij[:1, :1]), s.gather(0, one * 0), x.gather(0, ij[:0])
x.scatter(1, ij, y[:2, :2]), x.scatter(0, ij[:1], 2.5), x.scatter_add(1, ij * 0, y.detach())
mask.scatter(1, ij, True), x.index_add(0, i, y, alpha=2), x.index_copy(0, once, y[:2])
x.index_fill(1, once, 2), x.index_fill(0, i, s), x.index_put((once,), v)
x.index_put((i, neg), u, True), cube.index_put((ij[:1] // 2, once), s), x.index_put((mask,), s)
x.index_put((mask[:, 0],), v, True), x.index_put((torch.tensor([True, False, True]),), y[:2])
x.take(neg), x.masked_scatter(b, m), x.select_scatter(u, 1, -1)
x.slice_scatter(y[:, :2], 1, 1, None, 2), x.clone().copy_(v), x.clone().fill_(s)
n.clone().fill_(2.5), x.clone().zero_(), F.embedding(ij, x), F.embedding(i, x, padding_idx=-1)
F.embedding(torch.arange(1, 3)[None], x), F.one_hot(ij, 4)
"""

REDUCTIONS = """
x.sum(), cube.sum((0, -1), True), x.sum([]), s.sum(0), b.sum(), none.sum(0), x.mean(), cube.mean(-2)
x.prod(), edge.prod(0), n.prod(), x.cumsum(1), b.cumsum(0), edge.cumprod(0), s.cumsum(0)
edge.abs().amin(), x.amax(1, True), edge.abs().min(), x.max(), x.max(1), x.min(0, True), s.max(0)
x.argmax(), x.argmin(1), x.argmax(keepdim=True), odd.argmax(), s.argmax(0)
x.detach().aminmax(dim=0), mask.any(), mask.all(1), mask.any(0, True), n.all(), byte.any()
mask.any((0, 1)), mask.all(()), x.logsumexp(1), n.logsumexp(0), x.var(), x.var(1, False)
cube.std((0, 2), keepdim=True), x.var(0, correction=2), torch.var_mean(x, 1), torch.std_mean(x)
odd[1:2].nansum(), n.count_nonzero(), mask.count_nonzero([1]), x.norm(), x.norm(1, 0)
x.norm(math.inf, 1, True), p.norm(0.5, 1), x.norm(3), (x * 0).norm(), F.normalize(x), x.sort()
x.sort(0, True), edge.sort(stable=True, descending=True), x.argsort(1), x.topk(2)
x.topk(1, 0, False), F.cosine_similarity(x, v[None]), F.cosine_similarity(x, y, 0, 3.0)
aten._is_all_true(mask), F.pairwise_distance(x, y), torch.linalg.cross(m, u[None])
"""

PRODUCTS = """
x @ m, cube @ m, v @ m, cube @ v, v @ w, cube @ other, x.mm(m), cube.bmm(other), x.mv(v), v.dot(w)
F.linear(cube, x, u), F.linear(v, x), F.linear(x, v), F.linear(x, y, col), u.outer(v), x.inner(y)
u.addmm(x, m), col.addmm(x, m, beta=0.5, alpha=2), (u * math.nan).detach().addmm(x, m, beta=0)
u.baddbmm(cube, other, alpha=0.3), u.addmv(x, v), torch.tensordot(cube, other, ([1, 2], [2, 1]))
torch.einsum("bij,bjk->bki", cube, other), torch.einsum("ii", x @ m)
torch.einsum("ij,jk,k", x, m, u), torch.cdist(x, y), torch.cdist(cube, x, 1)
F.bilinear(x, col.expand(3, 3), other, v[:2]), x.addr(u, v), torch.einsum("...j,j", cube, v)
torch.einsum("ij,ij->i", col, x), torch._weight_norm(x, col)
n.addmv(n.diag(), n, beta=0.5, alpha=2.5), sdpa(q, k, val)
sdpa(q, k, val, is_causal=True, scale=0.3), sdpa(q, k, val, seen), sdpa(q, k, val, bias)
sdpa(q, k[:, :2], val[:, :2], enable_gqa=True), sdpa(q, k[:, :2], val[:, :1], enable_gqa=True)
sdpa(q[:1], k, val[:, :1]), sdpa(x, y, p), sdpa(q, k, val, torch.ones(3, 5).tril().bool())
sdpa(q, k, val, torch.ones(3, 5).tril(2).bool())
sdpa(q, k, val, torch.ones(3, 5).double().tril().log()), sdpa(q, k, val, torch.ones(1, 5).bool())
sdpa(q, k, val, torch.zeros(1, 1).bool())
"""

LAYERS = """
F.conv1d(line, k1, v, 2, 1, 2, 2), F.conv2d(img, k2, None, (2, 1), [1], 1, 2)
F.conv3d(vol, k3, v, groups=2), F.conv1d(line[0], k1, padding="valid", groups=2)
F.conv2d(img, k2, v, 1, "same", (1, 2), 2), F.conv3d(vol, k3, None, 1, "same", 1, 2)
F.conv_transpose1d(line, k1, v, 2, 1, 1, 2), F.conv_transpose2d(img, k2, None, (1, 2), dilation=2)
F.conv_transpose3d(vol, k3), F.max_pool1d(line, 2), F.max_pool2d(img, 3, 2, 1)
F.max_pool2d(img, 2, 2, 1, (1, 2), True), F.max_pool3d(vol, 2, ceil_mode=True)
F.max_pool2d(img.relu(), 2, 1), F.avg_pool1d(line, 2, ceil_mode=True), F.avg_pool2d(img, 3, 2, 1)
F.avg_pool3d(vol, 2, divisor_override=3), F.avg_pool2d(img, 3, 2, 1, True, False)
F.avg_pool2d(img, (2, 3), 2, 1, True), F.lp_pool1d(line, 2, 3), F.adaptive_avg_pool1d(line, 3)
F.adaptive_avg_pool2d(img, 1), F.adaptive_avg_pool3d(vol, (2, None, 7))
F.adaptive_max_pool1d(line, 1), F.adaptive_max_pool2d(img, (1, 3))
F.adaptive_max_pool3d(vol, (3, 2, 1)), resize(line, 10), resize(img, scale_factor=2)
resize(img, scale_factor=(1.7, 0.6)), resize(vol, (2, 5, 5)), resize(line, 4, mode="nearest-exact")
resize(img, None, 1.3, "nearest-exact"), resize(vol, 4, mode="nearest-exact")
resize(line, 10, mode="linear"), resize(img, (3, 9), None, "bilinear", True)
resize(vol, None, 2, "trilinear"), resize(line, None, 1.5, "linear")
resize(img, None, 1.7, "bilinear"), resize(vol, None, 1.5, "trilinear")
resize(img, 7, mode="bicubic"), F.layer_norm(cube, [4], v, w), F.layer_norm(cube, [3, 4])
F.layer_norm(cube, [3, 4], None, x, 0.1), F.rms_norm(cube, [3, 4]), F.rms_norm(x, [4], v, 0.1)
F.group_norm(img, 2, v, w), F.group_norm(line, 1), F.batch_norm(img, None, None, v, w, True)
F.batch_norm(x, v.detach(), w.detach().exp(), v, eps=0.1), F.instance_norm(img, weight=v)
F.instance_norm(line, v.detach(), w.detach().exp(), use_input_stats=False)
torch.lstm(cube, [col[None]] * 2, [m @ x, v[:, None]], False, 1, 0.0, True, False, False)
torch.gru(cube, col[None], [x, col], False, 1, 0.0, True, False, False)
torch.rnn_tanh(cube, col[None], [v[None], col[:1]], False, 1, 0.0, True, False, False)
torch.rnn_relu(cube, col[None], [v[None], col[:1]], False, 1, 0.0, True, False, False)
torch.lstm_cell(x, [col, -col], m @ y, v[:, None], v, w), torch.gru_cell(x, col, y, col)
torch.rnn_tanh_cell(x, col, v[None], col[:1]), torch.rnn_relu_cell(x, col, v[None], col[:1])
"""

LOSSES = """
F.cross_entropy(x, labels), F.cross_entropy(cube, grid, reduction="none"), F.cross_entropy(v, one)
F.cross_entropy(x, i, ignore_index=2, reduction="sum"), F.cross_entropy(x, labels, v.detach().exp())
F.cross_entropy(cube, grid, u.detach().exp(), label_smoothing=0.2)
F.cross_entropy(x, labels, label_smoothing=0.1), F.cross_entropy(x, p)
F.cross_entropy(x, p, v.detach(), reduction="none", label_smoothing=0.3), F.nll_loss(x, labels)
F.nll_loss(cube, grid, u.detach(), reduction="sum"), F.kl_div(x, p, reduction="batchmean")
F.mse_loss(x, y), F.l1_loss(x, y, reduction="none"), F.huber_loss(x, y, "sum", 0.5)
F.smooth_l1_loss(x, y, beta=0.4), aten.l1_loss(x, v), F.soft_margin_loss(x, y.detach().sign())
F.binary_cross_entropy_with_logits(x, p)
F.binary_cross_entropy_with_logits(x, p, v.detach(), pos_weight=w.detach().exp())
F.margin_ranking_loss(v, w, n.sign()), F.binary_cross_entropy(p, y.sigmoid(), v.detach())
F.binary_cross_entropy(edge.clamp(0, 1).float(), torch.full([13], 0.3))
"""

# These also run in half types, and with ties, infinities and NaNs.
ORDERED = """
line.cummax(-1), x.cummin(0), s.cummax(0), none.cummax(0), x.median(), line.median(-1)
x.nanmedian(), x.nanmedian(0, True), line.kthvalue(3)[0].detach()
torch.searchsorted(line.nan_to_num().sort()[0], line.flip(0)), torch.bucketize(x, n, right=True)
x.scatter_reduce(1, ij * 0, y[:2, :2], "amax"), x.scatter_reduce(0, grid, y[:2], "amin")
x.scatter_reduce(0, grid, y[:2], "amax", include_self=False), x.index_reduce(0, i, y, "prod")
x.scatter_reduce(0, grid, y[:2], "mean", include_self=False)
x.scatter_reduce(0, grid, y[:2], "sum")
x.index_reduce(1, i, m[:3], "amin", include_self=False), F.max_pool1d(line, 3, 2, 1, 1, True, True)
F.max_pool2d(img, 2, 1, 1, 2, False, True), F.max_pool3d(vol, 2, return_indices=True)
F.adaptive_max_pool2d(img, (3, 4), True), F.adaptive_max_pool1d(line, 3)
F.embedding_bag(grid.flatten(), x, n.clamp(0, 3) * 2, mode="max")
"""

STATISTICS = """
line.logcumsumexp(-1), s.logcumsumexp(0), n.cummax(0), b.cummin(0), n.median(), none.median()
x.kthvalue(2, 0, True), grid.mode(), s.median(0), x.quantile(0.3), line.quantile(p[0], -1, True)
x.quantile(0.4, 0, interpolation="nearest"), x.quantile(p[0], 1, interpolation="midpoint")
odd[1::3].detach().nanquantile(0.7), x.nanquantile(p[0], 0), odd[1::3].detach().quantile(0.2)
x.detach().histc(5), edge.detach().histc(4, -3, 3), (s * 0).detach().histc(3), x.cov(), v.cov()
x.corrcoef(), x.var(1, correction=0.5), x.std(correction=-1), torch.searchsorted(n, 0, side="right")
torch.searchsorted(v, x, sorter=v.argsort(), out_int32=True), torch.bucketize(0.5, n)
torch.bucketize(x, v[:0]), n.scatter_reduce(0, i, d.long(), "mean"), x.renorm(2, 0, 1.5)
n.scatter_reduce(0, i, -n, "amin", include_self=False), c.scatter_reduce(0, i, b, "amax")
x.detach().scatter(0, grid, y.detach(), reduce="add"), n.scatter(0, i, 3, reduce="multiply")
line.round().mode()[0].detach(), F.pdist(x), F.pdist(m, 1), x.detach().histogram(4, density=True)
x.detach().histogram(3, range=(-1, 1), weight=p.detach()), edge.detach().histogram(n.double())
torch.histogramdd(other.detach(), [2, 3, 1], density=True)
torch.histogramdd(col.detach(), [n.double()])
torch.linspace(s.detach(), one, 5), torch.linspace(n[0], 9, 4, dtype=torch.int32)
torch.linspace(0, one, 1)
torch.logspace(fs.detach(), one * 2, 4), torch.logspace(one, 3, 3, 2), torch.logspace(-1, one, 0)
torch.segment_reduce(m, "max", lengths=i), torch.segment_reduce(m, "mean", lengths=i, initial=2)
torch.segment_reduce(x, "prod", lengths=i.expand(3, 3), axis=1)
torch.segment_reduce(v, "min", lengths=i, initial=0)
torch.segment_reduce(m, "sum", offsets=i.cumsum(0) - 1)
"""

# In f64, PyTorch's trigamma has only about nine digits.
SPECIAL = """
(x * 9).lgamma(), edge.detach().lgamma(), odd.detach().lgamma(), n.lgamma(), (f * 9).digamma()
(x * 9).detach().digamma(), n.digamma(), f.polygamma(1), (p * 20).polygamma(2), (p - 2).polygamma(4)
(p + 2).mvlgamma(3), edge.sinc(), (x / 9).sinc(), special.erfcx(edge), special.log_ndtr(edge * 3)
edge.i0(), special.i0e(x * 20), special.i1(edge), special.i1e(edge * 4), special.entr(p)
special.modified_bessel_i0(x.detach()), special.modified_bessel_i1(x.detach())
special.entr(edge.detach()), special.xlog1py(x, p), torch.logaddexp2(x * 900, v), x.angle()
odd.signbit(), n.signbit(), edge.copysign(-edge.flip(0)), x.copysign(-0.0), n.copysign(d)
aten._safe_softmax(x.masked_fill(~mask, -math.inf), 1), special.ndtri(p**9), special.ndtri(p)
special.zeta((p * 5 + 1).detach(), p), special.zeta(3, x * 4), special.zeta(edge.detach(), 2)
(p * 9).detach().igamma(v.exp()), edge.detach().igammac(edge[:-1, None].detach())
special.bessel_j0(f * 20), special.bessel_j1(f * 20), special.bessel_y0(f.exp()), x.frexp()
special.bessel_y1(f.exp()), special.modified_bessel_k0(p), special.modified_bessel_k1(p)
special.modified_bessel_k0(edge.detach()), special.modified_bessel_k1(edge.detach())
special.scaled_modified_bessel_k0(edge), special.scaled_modified_bessel_k1(edge)
special.spherical_bessel_j0(edge), odd.detach().frexp(), h.detach().frexp()
(x.detach().nextafter(y.detach()) - x.detach()) * 2**52
"""

SPECIAL += "".join(
    f"special.{name}({operands})\n"
    for name in [
        *(f"{each}chebyshev_polynomial_{kind}" for each in ("", "shifted_") for kind in "tuvw"),
        *("hermite_polynomial_h", "hermite_polynomial_he"),
        *("laguerre_polynomial_l", "legendre_polynomial_p"),
    ]
    for operands in ("x, d", "x, 7", "0.3, v * 3")
)

MOVES = """
torch.alias_copy(x), torch.expand_copy(v, (2, 4)), x.detach().narrow_copy(1, 1, 2), torch.t_copy(x)
torch.permute_copy(x, (1, 0)), torch.select_copy(x, 0, 1), torch.slice_copy(x, 1, 1, 3)
torch.split_copy(x, 2), torch.split_with_sizes_copy(x, [1, 2]), torch.squeeze_copy(col)
torch.squeeze_copy(col, 1), torch.squeeze_copy(col, (0, 1)), torch.transpose_copy(x, 0, 1)
torch.unbind_copy(x), torch.unfold_copy(x, 1, 2, 1), torch.unsqueeze_copy(x, 0), x.put(neg, u)
torch.view_copy(x, (2, 6)), x.put(i, u, True), torch.block_diag(x, v, s)
mask.nonzero_static(size=7)
x.diagonal_scatter(u, 1), F.pad(line, (-2, 3), "circular"), F.pad(line, (2, -1), "circular")
F.max_unpool2d(*F.max_pool2d(img, 3, 1, return_indices=True), 3, 1)
F.max_unpool3d(*F.max_pool3d(vol, 2, return_indices=True), 2, output_size=(3, 4, 5))
F.embedding(i, x.detach().clone(), max_norm=1.0), F.embedding_bag(grid, x, mode="sum")
F.embedding_bag(i, x, once.flip(0), padding_idx=0)
F.embedding_bag(ij, x, mode="max", padding_idx=2)
F.embedding_bag(i, x, torch.tensor([0, 0, 1, 3]), None, 2, False, "sum", False, u, True)
aten.embedding_bag(x, i, once.flip(0))[0]
F.grid_sample(img, cube.view(2, 2, 3, 2), align_corners=True)
F.grid_sample(img, cube.view(2, 2, 3, 2), "bicubic", "reflection", False)
F.grid_sample(img[:1], edge[:12].view(1, 2, 3, 2), "bilinear", "border", True)
torch.grid_sampler_2d(img, cube.view(2, 2, 3, 2), 1, 2, True)
F.affine_grid(x[None], vol.shape, True)
torch.grid_sampler_3d(vol, other.view(1, 2, 2, 2, 3), 0, 2, False)
F.affine_grid(x.view(2, 2, 3), img.shape, False), v.vdot(w), u.addbmm(cube, other, beta=2)
F.grouped_mm(torch.cat([f, -f]), q.float().view(3, 4, 16), offs=torch.tensor([5, 5, 6]).int())
resize(img, (2, 9), mode="bilinear", antialias=True)
resize(img, None, 0.7, "bicubic", antialias=True)
resize(img, (3, 2), None, "bilinear", True, antialias=True), torch.ldexp(x, y)
torch.native_layer_norm(cube, [3, 4], x, y, 0.1), torch.native_layer_norm(x, [4], None, None, 0)
aten._unsafe_masked_index(x, b[:3, None], [i * 2 - 2], 1.5)
aten._unsafe_masked_index_put_accumulate(x, b[:3, None], [i * 2 - 2], y)
aten._softmax_backward_data(x, p, 1, x.dtype), x.cov(fweights=byte.long(), aweights=p[0])
F.multi_margin_loss(x, i, 2, 0.5, v.detach()), F.multilabel_margin_loss(x[:2], grid - 1)
F.gaussian_nll_loss(x, y, p, eps=0.3), F.gaussian_nll_loss(x, y, p[:, 0], True, reduction="none")
F.ctc_loss(line.permute(2, 0, 1).log_softmax(2), grid + 1, once + 5, once + 1)
F.ctc_loss(line.permute(2, 0, 1), grid.flatten()[:5] + 1, [7, 2], [2, 3], 0, "none", True)
x.as_strided((2, 3), (1, 2)), (x.t() * 2).as_strided([4], [2], 3), x[1:].as_strided([2], [3], 5)
torch.as_strided_copy(x, [3, 0], [1, 1]), x.narrow(1, -one, 1)
torch.combinations(v), torch.combinations(u, 3, True), torch.combinations(u, 4)
x.repeat_interleave(i, 0, output_size=4), aten.unfold_backward(cube, [2, 8], 1, 4, 2)
F.local_response_norm(line[:0], 2), torch._chunk_cat([x.detach()], 1, 3)
F.embedding(grid, x, scale_grad_by_freq=True)
torch.native_batch_norm(img, v, w, None, None, True, 0.1, 0.1)
aten.max_pool2d_with_indices_backward(img[..., :4, :5], img.detach(), 2, 1, 0, 1, False, F.max_pool2d(img, 2, 1, return_indices=True)[1])
F.ctc_loss(m, i[:0], [4], [0]), F.ctc_loss(m, i * 0 + 1, one * 4, one * 3, reduction="sum")
"""  # noqa: E501

# `sq` is far from singular, and `spd` is also symmetric and positive definite. The signs of
# singular vectors and eigenvectors are a choice.
LINALG = """
linalg.cholesky(spd), linalg.cholesky(spd, upper=True), linalg.cholesky_ex(spd)
getattr(aten, "cholesky", aten.linalg_cholesky)(spd)
linalg.cholesky_ex(spd, upper=True, check_errors=True), linalg.cholesky_ex(-spd.detach())[1]
x.cholesky_solve(linalg.cholesky(spd)), x.cholesky_solve(sq.tril())
sq.triu().cholesky_inverse(True)
x.cholesky_solve(sq.detach().tril() + (sq - sq.detach()))
x.triangular_solve(sq, False, True)
torch.cholesky_inverse(sq.detach().triu() + (sq - sq.detach()), True)
linalg.solve_triangular(sq, x, upper=True), linalg.solve_triangular(sq, m, upper=False, left=False)
linalg.solve_triangular(sq, cube, upper=False, unitriangular=True), linalg.solve(sq, x)
linalg.solve(sq, u), linalg.solve(sq, cube[..., 0]), linalg.solve(sq, m, left=False), linalg.inv(sq)
linalg.solve_ex(sq, x), linalg.solve_ex(sq, u, check_errors=True), sq.inverse(), linalg.inv_ex(sq)
linalg.inv_ex(sq.detach() * 0)[1], linalg.lu_factor(cube), linalg.lu_factor_ex(other), sq.lu()
linalg.lu(x), linalg.lu(m), torch.lu_unpack(*linalg.lu_factor(sq), unpack_pivots=False)[1:]
linalg.lu_solve(*linalg.lu_factor(sq), x), linalg.lu_solve(*linalg.lu_factor(sq), m, left=False)
linalg.lu_solve(*linalg.lu_factor(sq), x, adjoint=True), linalg.det(sq), linalg.slogdet(-sq)
spd.logdet(), (-spd.detach()).logdet(), linalg.qr(other), linalg.qr(x), linalg.qr(m.detach(), "r")
linalg.qr(m.detach(), "complete"), linalg.householder_product(m, u), torch.ormqr(m, u, m * 2)
torch.ormqr(m, u, x, False, True), linalg.eigvalsh(spd), linalg.eigvalsh(sq.detach(), "U")
[z.abs() for z in linalg.eigh(spd)], [z.abs() for z in linalg.svd(cube, False)], linalg.svdvals(m)
[z.abs() for z in other.svd()], linalg.matrix_norm(x, 2), linalg.norm(x, "nuc"), linalg.cond(sq)
linalg.pinv(x), linalg.pinv(other, rtol=one * 1e-9), linalg.pinv(spd, hermitian=True), m.pinverse()
linalg.matrix_rank(m @ x), linalg.matrix_rank(spd, hermitian=True), linalg.matrix_rank(x, 1.5)
linalg.matrix_rank(x, rtol=0.4)
linalg.matrix_rank(x, one * 1.5), linalg.matrix_rank(x, atol=one * 1.5), linalg.matrix_exp(sq)
linalg.lstsq(m, m.sin()), linalg.lstsq(other, v.expand(2, 4), driver="gels"), linalg.lstsq(x, y)
linalg.lstsq(m, v, driver="gelsd"), linalg.matrix_power(sq, -2), linalg.multi_dot([x, m, sq[0]])
linalg.tensorinv(sq[0].view(3, 1, 3)), linalg.tensorsolve(sq[0], u), linalg.vander(v)
"""

_ON_LISTS = {
    "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p": [""],
    "log2 max neg norm reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc": [""],
    "add sub mul div pow clamp_min clamp_max maximum minimum": ["0.4", "[2, 0.5]", "[y, p]"],
    "add": ["s.detach(), alpha=2"],
    "mul div": ["s.detach()"],
    "lerp": ["[x, y], 0.4", "[x, y], [2, 0.5]", "[x, y], [y, p]"],
    "addcmul addcdiv": ["[x, y], [y, p], 2", "[x, y], [y, p], [2, 0.5]"],
}
LISTS = "".join(
    f"torch._foreach_{name}([p, p / 2], {operands})\n"
    for names, choices in _ON_LISTS.items()
    for name in names.split()
    for operands in choices
)
LISTS += """
torch._foreach_pow(2.0, [x, v]), [z := [x.detach() + 1, n + 1], torch._foreach_zero_(z)][0]
[z := [x.detach() + 1, n + 1], torch._foreach_copy_(z, [y.detach(), d])][0]
[z := [x.detach() + 1, h.detach() + 1], torch._foreach_mul_(z, 2)][0]
"""

# Between them, these reach each decomposition that is PyTorch's own. They also run in other types
# and on other values.
BORROWED = """
x.addcmul(y, v, value=2), x.addcdiv(y, p + 1, value=-1), x.frac(), x.isinf(), x.isposinf()
x.isneginf(), x.nan_to_num(), x.deg2rad(), x.rad2deg(), F.threshold(x, 0.5, 9), F.hardshrink(x)
F.threshold(x * 0 + 0.7, 0.7, 9), F.threshold(x * 0 + 0.3, 0.3, 9), F.hardshrink(x * 0 + 0.3, 0.3)
F.glu(x), F.smooth_l1_loss(x, y, beta=0.5), F.smooth_l1_loss(x, y, beta=0), x.nansum(), s.nansum(0)
x.nansum(1, True), x.detach().aminmax(), s.detach().aminmax(dim=0), x.count_nonzero()
x.count_nonzero([]), x.count_nonzero([1]), s.count_nonzero([0]), x.double().trace()
x.diag_embed(-1, 0, 2), x.rot90(-1), x.rot90(4), F.pixel_shuffle(img, 2)
F.pixel_unshuffle(q[:, :, :2], 2), s.index_fill(0, one * 0, 2)
F.channel_shuffle(img, 2), F.unfold(img, 2, 2, 1, 2), F.fold(line[..., :6], (3, 4), 2)
torch._chunk_cat([x.detach(), m.detach()], 0, 2)
x.index_copy(0, once, y[:2]), v.index_copy(0, one, s), x.index_fill(1, neg, 0.3)
x.index_fill(0, i, s), torch.linalg.cross(m, u[None]), x.addr(u, v, beta=0, alpha=3)
x.detach().heaviside(y.detach()), F.soft_margin_loss(x.clamp(-5.2, 5.2), y.detach().sign())
"""

# These are constants unless the first axis of `x` has a name.
FACTORIES = """
torch.zeros(x.shape), torch.zeros_like(x), x.new_zeros(x.shape), torch.ones(x.shape)
torch.ones_like(x), x.new_ones(x.shape[0]), torch.full(x.shape, 2.5), torch.full_like(x, -3)
x.new_full([2], x.shape[0]), torch.scalar_tensor(x.shape[0] / 2), torch.arange(x.shape[0])
torch.arange(-2, x.shape[0]), torch.arange(1, x.shape[0] + 1, 0.25), torch.eye(x.shape[0])
torch.eye(2, x.shape[0]), torch.empty(x.shape).fill_(1), torch.empty_like(x).zero_()
x.new_empty(x.shape).copy_(x), torch.empty_strided(x.shape, (4, 1)).copy_(x)
torch.empty_permuted(x.shape, (1, 0)).copy_(x), x.new_empty_strided(x.shape, (4, 1)).copy_(x)
"""

# These are compared by their distributions. `many` holds ones.
DRAWS = """
F.dropout(many, 0.3), F.dropout2d(many.view(-1, 100, 1, 1), 0.3), many.clone().uniform_(-1, 3)
torch.rand(many.shape) + torch.rand_like(many), torch.randn(many.shape) - torch.randn_like(many)
many.clone().normal_(2, 3), torch.bernoulli(many * 0.2) + many.clone().bernoulli_(0.6)
many.clone().bernoulli_(many / 3)
many * torch.randint(5, many.shape) + torch.randint(-3, 9, many.shape)
torch.normal(many, many * 2), torch.normal(many, 3.0), torch.normal(2.0, many)
many.clone().exponential_(2), torch.multinomial(many[:4].cumsum(0) - 1, 20000, True).double()
torch.multinomial(many.view(-1, 1) * torch.arange(4), 2).double()
sdpa(*[many.view(-1, 4, 1)] * 3, dropout_p=0.4), many.clone().cauchy_(1, 2).atan()
torch._standard_gamma(many * 3), torch._sample_dirichlet(many.view(-1, 2)), torch.poisson(many * 4)
"""

SAMPLES = "".join(
    [ELEMENTWISE, PROMOTION, ACTIVATIONS, SHAPES, INDEXING, REDUCTIONS, PRODUCTS, LAYERS, LOSSES]
) + "".join([ORDERED, STATISTICS, SPECIAL, MOVES, LISTS, LINALG])
