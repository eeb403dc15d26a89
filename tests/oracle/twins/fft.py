import torch
from torch import Tensor, fft, view_as_real

from twins import Twin


def complex_transforms(real: Tensor, imag: Tensor) -> list[Tensor]:
    z = torch.complex(real, imag)
    return [view_as_real(fft.fft(z)), view_as_real(fft.ifftn(z, dim=(1, 0), norm="ortho"))]


def real_transforms(x: Tensor) -> list[Tensor]:
    spectra = fft.rfft(x), fft.rfftn(x, dim=(1, 0)), fft.rfftn(x, (2, 6), (0, 1), "forward")
    return [view_as_real(z) for z in spectra]


def inverse_real_transforms(real: Tensor, imag: Tensor) -> list[Tensor]:
    z = torch.complex(real, imag)
    return [fft.irfft(z), fft.irfft2(z), fft.irfft2(z, (4, 5)), fft.irfft(z, 2, 0)]


def there_and_back(x: Tensor) -> list[Tensor]:
    z = fft.rfftn(x, norm="ortho")
    changed = z * z + torch.complex(z.imag, z.real)
    return [view_as_real(z), fft.irfftn(changed, x.shape, norm="ortho")]


def arithmetic(*x: Tensor) -> list[Tensor]:
    a, b = torch.complex(*x[:2]), torch.complex(*x[2:])
    return [view_as_real(z) for z in (a * b.conj() - 2, a / b + x[2], 1 / b)]


def functions(real: Tensor, imag: Tensor) -> list[Tensor]:
    z = torch.complex(real, imag)
    results = z.exp(), z.log(), (-z).sqrt(), torch.polar(imag, real)
    return [z.abs(), z.angle(), *map(view_as_real, results)]


def products(*pairs: Tensor) -> list[Tensor]:
    a, b = (torch.complex(*x.unbind(-1)) for x in pairs)
    return [view_as_real(a @ b), view_as_real(torch.einsum("ij,jk->kj", a, b))]


TWINS: dict[str, Twin] = {
    "fft": complex_transforms,
    "rfft": real_transforms,
    "irfft": inverse_real_transforms,
    "fft_of_prime_length": there_and_back,
    "fft_of_four_axes": there_and_back,
    "complex_arithmetic": arithmetic,
    "complex_functions": functions,
    "complex_products": products,
}
