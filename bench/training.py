"""Times a whole training step in Wootz beside PyTorch, eager and compiled, on the default device.

Each contestant has a process of its own, so that its first step and its memory are its own. After
their first steps they take turns, one round at a time, so that a noisy host slows all alike.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import wootz.core as mx
from resnet import ResNet18
from timing import ON_GPU
from trainers import to_torch, torch_step, wootz_step
from wootz import nn

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from language_model import LanguageModel

DTYPE = mx.bfloat16 if ON_GPU else mx.float32
CONTESTANTS = ["wootz", "wootz-uncompiled", "torch", "torch-compile"]
STEPS_PER_ROUND, WARM_UP_STEPS = (10, 8) if ON_GPU else (1, 1)


def transformer() -> tuple[nn.Module, mx.array, mx.array]:
    """GPT-2 small on the GPU, with its vocabulary rounded up to a multiple of 64."""
    sizes = (12, 768, 12, 1024, 50304) if ON_GPU else (6, 384, 6, 256, 256)
    inputs, targets = mx.random.randint(0, sizes[-1], (2, 8, sizes[-2]))
    return LanguageModel(*sizes), inputs, targets


def resnet() -> tuple[nn.Module, mx.array, mx.array]:
    batch = 128 if ON_GPU else 8
    images = mx.random.normal((batch, 224, 224, 3), DTYPE)
    return ResNet18(), images, mx.random.randint(0, 1000, (batch,))


CASES = {"transformer": transformer, "resnet": resnet}


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def prepare(case: str, contestant: str) -> Callable[[], Any]:
    mx.random.seed(0)
    model, *batch = CASES[case]()
    model.set_dtype(DTYPE)
    mx.eval(model, batch)
    if contestant.startswith("wootz"):
        step = wootz_step(model, compiled=contestant == "wootz")
    else:
        torch.backends.cudnn.benchmark = True
        step, batch = torch_step(model, contestant == "torch-compile"), list(map(to_torch, batch))
    return lambda: step(*batch)


def serve(case: str, contestant: str) -> None:
    """Reports the first step, and then times a round for each line that it reads."""
    before = resident_bytes()
    step = prepare(case, contestant)
    mx.clear_cache()
    # Forgets the peak of setting up.
    Path("/proc/self/clear_refs").write_text("5")

    def timed(steps: int) -> float:
        start = time.perf_counter()
        loss = [step() for _ in range(steps)][-1]
        loss.item(), mx.synchronize()
        return (time.perf_counter() - start) / steps

    def peak_bytes() -> int:
        if ON_GPU:
            ours = contestant.startswith("wootz")
            return mx.get_peak_memory() if ours else torch.cuda.max_memory_allocated()
        status = dict(
            line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines()
        )
        return 1024 * int(status["VmHWM"].split()[0]) - before

    first = timed(1)
    timed(WARM_UP_STEPS)
    if ON_GPU:
        # cuDNN's search for algorithms takes memory that later steps do not.
        torch.cuda.reset_peak_memory_stats(), mx.reset_peak_memory()
    print(json.dumps(first), flush=True)
    for _ in sys.stdin:
        print(json.dumps([timed(STEPS_PER_ROUND), peak_bytes()]), flush=True)


def race(case: str, contestants: list[str], rounds: int) -> None:
    workers, first = {}, {}
    for name in contestants:
        command = [sys.executable, __file__, "--serve", name, "--cases", case]
        workers[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        first[name] = json.loads(workers[name].stdout.readline())
    results: dict[str, list[Any]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, worker in workers.items():
            worker.stdin.write(b"\n"), worker.stdin.flush()
            results[name].append(json.loads(worker.stdout.readline()))
    for name, worker in workers.items():
        worker.communicate()
        step, peak = statistics.median(each for each, _ in results[name]), results[name][-1][1]
        print(
            f"| {case} | {name} | {1e3 * step:.4g} | {first[name]:.3g} | {peak / 1e6:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.cases[0], options.serve)
    print(f"{mx.device_info()['device_name']}, PyTorch {torch.__version__}, {DTYPE.name}")
    print("| model | library | step, ms | first step, s | peak, MB |\n|---|---|--:|--:|--:|")
    for case in options.cases:
        race(case, options.contestants, options.rounds)


if __name__ == "__main__":
    main()
