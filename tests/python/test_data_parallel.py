import os
import shutil
import subprocess
import sys
from pathlib import Path

import job_rank
import pytest
import torch

import plait

LAUNCHERS = {
    "torchrun": [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node=2",
    ],
    "mpirun": [
        "mpirun.openmpi",
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        "2",
        sys.executable,
    ],
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_ranks_give_the_results_of_one(launcher, tmp_path):
    if not shutil.which(LAUNCHERS[launcher][0]):
        pytest.skip("Open MPI is not installed.")
    paths = os.pathsep.join([str(Path(plait.__file__).parents[1]), *sys.path])
    command = [*LAUNCHERS[launcher], job_rank.__file__, tmp_path, "cpu"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    alone = job_rank.results(plait.Communicator.join("cpu"))
    # The noise is added once, so the seeded run is that of one process.
    for name in ("0.weight", "0.bias", "pairs", "seeded"):
        torch.testing.assert_close(
            first[name], alone[name], atol=1e-3 * (name == "seeded") + 1e-5, rtol=1e-5
        )
    for name in ("0.weight", "seeded", "secret"):
        assert torch.equal(first[name], second[name])
    assert not torch.allclose(first["secret"], alone["secret"])


def test_a_part_needs_its_communicator():
    part = plait.from_torch(lambda x: x.sum(), torch.ones(4)).data_parallel(2)
    assert part.inputs["x"].shape == (2,)
    with pytest.raises(plait.Error, match="communicator"):
        part.compile("cpu")
