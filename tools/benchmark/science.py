"""Times the loss and the gradients of scientific workloads, in float32.

Each workload and contender has a process. They compile side by side, and are then timed in turn.
The error is the largest relative one of any result, against eager PyTorch in float64. The exit
status is 1 if Plait fails or disagrees.
"""

import argparse
import contextlib
import copy
import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from frameworks import COMPILE_MODES, Tensor, Torch
from processes import BenchmarkError, Reply, Worker
from results import table
from science_workloads import WORKLOADS, Workload
from serving import first_seconds, serve, steady_ms

Step = Callable[[], list[Tensor]]  # gives the loss, and the gradient of each parameter
CONTENDERS = ("plait", "eager", *COMPILE_MODES)
# Plait may be this far off, or this many times as far as eager PyTorch in float32.
MAX_ERROR = 1e-4
MAX_ERROR_RATIO = 5
ALWAYS_WRONG = 0.02
# A gradient that cancels is held to this share of the norm of them all.
LEAST_SCALE = 1e-3


def make_workload(name: str, small: bool, device: str) -> Workload:
    torch.manual_seed(0)
    model, data = WORKLOADS[name](small)
    return model.to(device), [x.to(device) for x in data]


def pytorch_step(workload: Workload, contender: str = "eager") -> Step:
    model, data = workload
    loss_of = model
    if contender != "eager":
        for x in data:
            torch._dynamo.mark_static_address(x)  # or each replay would copy it
        loss_of = torch.compile(model, mode=COMPILE_MODES[contender], dynamic=False)
    parameters = list(model.parameters())

    def step() -> list[Tensor]:
        if contender != "eager":
            torch.compiler.cudagraph_mark_step_begin()
        loss = loss_of(*data)
        return [loss.detach(), *torch.autograd.grad(loss, parameters)]

    return step


def plait_step(workload: Workload, device: str) -> Step:
    import plait  # which the others do without

    model, data = workload
    graph = plait.from_torch(model, *data).value_and_grad("params")
    # A failed check is an error of the call, as in PyTorch.
    program = graph.compile(device, numerics="relaxed")
    return lambda: list(program(*data))


def in_float64(workload: Workload) -> Workload:
    model = copy.deepcopy(workload[0])
    for x in model.parameters():
        x.data = x.to(torch.promote_types(x.dtype, torch.float64))
    data = [x.double() for x in workload[1]]
    # cuFFT leaves open the real transform of a spectrum that is not Hermitian.
    if any(x.is_complex() for x in model.parameters()):
        return model.cpu(), [x.cpu() for x in data]
    return model, data


def error_of(step: Step, workload: Workload) -> float:
    truth = [x.to(workload[1][0].device) for x in pytorch_step(in_float64(workload))()]
    least = LEAST_SCALE * math.hypot(*(float(x.norm()) for x in truth[1:]))
    errors = [
        float((x - y).norm()) / max(float(y.norm()), least) if x.shape == y.shape else math.inf
        for x, y in zip(step(), truth, strict=True)
    ]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def agrees(error: float, workload: Workload) -> bool:
    if error <= MAX_ERROR:
        return True
    return error <= min(ALWAYS_WRONG, MAX_ERROR_RATIO * error_of(pytorch_step(workload), workload))


def work(arguments: argparse.Namespace) -> None:
    (name,), (contender,), ops = arguments.workloads, arguments.contenders, Torch(arguments.device)
    workload = make_workload(name, arguments.small, ops.device)
    steps: list[Step] = []

    def first_call() -> None:
        is_ours = contender == "plait"
        steps.append(
            plait_step(workload, ops.device) if is_ours else pytorch_step(workload, contender)
        )
        steps[0]()

    def answer(request: str) -> Reply:
        if request == "time":
            return {"ms": steady_ms(steps[0], ops.wait, arguments.batch_seconds)}
        reply: Reply = {"first_s": first_seconds(first_call, ops.wait)}
        for _ in range(2):  # On CUDA, the first runs are not replays like the timed ones.
            steps[0]()
        reply["off_by"] = error_of(steps[0], workload)
        return reply | {"agrees": agrees(reply["off_by"], workload)}

    serve(answer, ops)


def ask(worker: Worker, request: str) -> Reply:
    try:
        return worker.ask(request)
    except BenchmarkError as error:
        return {"error": str(error)}


def measure(arguments: argparse.Namespace) -> dict[tuple[str, str], Reply]:
    settings = [f"--device={arguments.device}", f"--batch_seconds={arguments.batch_seconds}"]
    command = [sys.executable, __file__, "--serve", *settings, *["--small"] * arguments.small]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(arguments.jobs) as pool:
        workers = {
            (name, who): Worker([*command, name, "--contenders", who], arguments.timeout, None)
            for name in arguments.workloads
            for who in arguments.contenders
        }
        for worker in workers.values():
            stack.callback(worker.stop)
        ready = pool.map(lambda worker: ask(worker, "prepare"), workers.values())
        replies = dict(zip(workers, ready, strict=True))
        for key, reply in replies.items():
            if "error" not in reply:
                reply |= ask(workers[key], "time")
        list(pool.map(Worker.stop, workers.values()))
    return replies


def cells_of(reply: Reply) -> dict[str, str]:
    if "error" in reply:
        return {"ms": "failed"}
    return {
        "ms": f"{reply['ms']:.3f}",
        "first s": f"{reply['first_s']:.1f}",
        "error": f"{reply['off_by']:.1e}" + ("" if reply["agrees"] else " DISAGREES"),
    }


def report(replies: dict[tuple[str, str], Reply]) -> None:
    rows = []
    for (name, who), reply in replies.items():
        others = [x.get("ms") for key, x in replies.items() if key[0] == name and key[1] != who]
        rows.append({"workload": name, "contender": who} | cells_of(reply))
        if who == "plait" and "ms" in reply and any(others):
            rows[-1]["speed-up"] = f"{min(filter(None, others)) / reply['ms']:.2f}"
    print(table(rows), end="")
    for (name, who), reply in replies.items():
        if "error" in reply:
            print(f"{name}, {who}: {reply['error'][:1000]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS[:3])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="tiny sizes, for a CPU")
    parser.add_argument("--batch_seconds", type=float, default=0.1, help="of each timed batch")
    parser.add_argument("--timeout", type=float, default=600, help="seconds, for each compilation")
    parser.add_argument("--jobs", type=int, help="processes that compile at once")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.workloads = arguments.workloads or list(WORKLOADS)
    if unknown := set(arguments.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    if arguments.serve:
        work(arguments)
        return 0
    replies = measure(arguments)
    report(replies)
    ours = [reply for (_, who), reply in replies.items() if who == "plait"]
    return int(not all("ms" in reply and reply["agrees"] for reply in ours))


if __name__ == "__main__":
    sys.exit(main())
