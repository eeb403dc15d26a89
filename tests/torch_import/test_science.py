"""The scientific benchmark's workloads at a small size, against PyTorch."""

import pytest
import science
from science_workloads import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_small_workload_agrees_with_pytorch(name):
    workload = science.make_workload(name, small=True, device="cpu")
    assert science.error_of(science.plait_step(workload, "cpu"), workload) < science.MAX_ERROR


def test_a_wrong_gradient_disagrees():
    workload = science.make_workload("fourier_operator", small=True, device="cpu")
    step = science.pytorch_step(workload)
    error = science.error_of(lambda: [x.conj() for x in step()], workload)
    assert not science.agrees(error, workload)
