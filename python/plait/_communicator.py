"""One rank's link to the other processes of a job. docs/parallel.md has the contract."""

import os

from plait import _core
from plait._program import parse_device


class Communicator:
    """Get one from `join`, and pass it to `Graph.compile`."""

    __module__ = "plait"

    def __init__(self, core: _core.Communicator) -> None:
        self._core = core

    @staticmethod
    def join(device: object = None, *, timeout: float = 600) -> "Communicator":
        """Waits for all ranks of mpirun or torchrun. Without those, this process is the only one.

        By default the ranks of a machine take its GPUs in turn, or else the CPU. A rank waits for
        the others for `timeout` seconds at most.
        """
        place = None if device is None else parse_device(device, ())
        if "TORCHELASTIC_RUN_ID" in os.environ:
            from plait._torch import torchrun

            return Communicator(torchrun.join(place, timeout))
        return Communicator(_core.join(place, round(1000 * timeout)))

    @property
    def rank(self) -> int:
        return self._core.rank()

    @property
    def ranks(self) -> int:
        return self._core.ranks()

    @property
    def device(self) -> str:
        """Where this rank's programs must run: "cpu" or "cuda:N"."""
        return self._core.device()

    def __repr__(self) -> str:
        return f"<plait.Communicator: rank {self.rank} of {self.ranks} on {self.device}>"
