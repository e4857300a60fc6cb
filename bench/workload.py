#!/usr/bin/env python3
"""Runs one of pi-synth's workloads on pi and on llama.cpp, within the same GPU memory, and prints the result as JSON.

llama.cpp gets the best of its placements and ways of loading. With --chart, earlier results are drawn instead.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from chart import draw
from compare import run_json

GIB = 2**30
Result = dict[str, Any]


class Shape(NamedTuple):
    """In bytes, for a first guess at what llama.cpp can place."""

    layers: int
    attention: float
    ffn: float
    head: float


Q4 = 18 / 32
LLAMA_70B = Shape(80, 8192 * 18432 * Q4, 3 * 8192 * 28672 * Q4, 8192 * 32000 * Q4)
LLAMA_7B = Shape(32, 4096 * 10240 * Q4, 3 * 4096 * 14336 * Q4, 4096 * 32000 * Q4)
PEER_SHAPES = {
    "relu-70b": LLAMA_70B,
    "dense-70b": LLAMA_70B,
    "relu-7b": LLAMA_7B,
    "dense-7b": LLAMA_7B,
    "falcon-40b": Shape(60, 8192 * 17408 * 2, 2 * 8192 * 32768 * 2, 8192 * 65024 * 2),
}


def logged(result: Result) -> Result:
    print(json.dumps(result), file=sys.stderr)
    return result


@contextmanager
def synthesised(arguments: argparse.Namespace, *flags: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        path = Path(folder) / "model.gguf"
        command = [arguments.bin / "pi-synth", "--workload", arguments.workload, "-o", path, *flags]
        if subprocess.run(command, check=False).returncode != 0:
            sys.exit("pi-synth failed")
        yield path


@contextmanager
def gpu_peak() -> Iterator[list[int]]:
    """Collects what nvidia-smi says is in use, in bytes, several times a second."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0", "--loop-ms=200"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as watcher:
        readings: list[int] = []
        reader = threading.Thread(target=lambda: readings.extend(int(line) << 20 for line in watcher.stdout or []))
        reader.start()
        try:
            yield readings
        finally:
            watcher.terminate()
            reader.join()


def run_pi(arguments: argparse.Namespace, model: Path, *flags: str) -> Result:
    place = ["--device", "cpu"] if arguments.cpu else ["--device", "cuda", "--vram-budget", arguments.vram_budget]
    sizes = ["-t", arguments.threads, "-p", arguments.prompt, "-n", arguments.generate, "--depth", arguments.depth]
    command = [arguments.bin / "pi-bench", "-m", model, *place, *sizes, "-r", arguments.repetitions, "--json"]
    return logged({"flags": shlex.join(flags)} | run_json(*command, *flags))


def run_peer(arguments: argparse.Namespace, model: Path, *flags: object, prompt: bool = True) -> Result:
    sizes = ["-p", arguments.prompt * prompt, "-n", arguments.peer_generate or arguments.generate]
    command = [arguments.llama_bench, "-m", model, "-t", arguments.threads, "-fa", 1, "-d", arguments.depth, *sizes]
    tests = run_json(*command, *flags, "-r", arguments.repetitions, "-o", "json")
    rates = {"decode" if test["n_gen"] else "prefill": statistics.median(test["samples_ts"]) for test in tests}
    return {"flags": " ".join(map(str, flags))} | {f"{name}_tokens_per_s": rate for name, rate in rates.items()}


def fit_peer(arguments: argparse.Namespace, model: Path, *, by_ffn: bool, loading: str) -> Result:
    """Places as many whole layers as fit, or else all attention and as many FFNs. It may exceed the budget by 1%."""
    shape, budget = PEER_SHAPES[arguments.workload], 1.01 * arguments.vram_budget * GIB
    unit = shape.ffn if by_ffn else shape.attention + shape.ffn
    fixed = 1.1 * GIB + shape.head + by_ffn * shape.layers * shape.attention
    count, too_many = min(shape.layers, int((budget - fixed) // unit)), shape.layers + 1
    while count >= 0:
        on_cpu = "|".join(str(layer) for layer in range(shape.layers - count))
        place = ["-ngl", 999, "-ot", rf"blk\.({on_cpu})\.ffn_(gate|up|down)=CPU"] if by_ffn else ["-ngl", count + 1]
        with gpu_peak() as readings:
            result = run_peer(arguments, model, *place, "-lm", loading, prompt=loading == "none")
        result["peak_vram_bytes"] = peak = max(readings)
        logged(result)
        if peak <= budget and (peak + unit > budget or count + 1 == too_many):
            return result
        count, too_many = (count - 1, count) if peak > budget else (count + 1, too_many)
    return {}


def best_peer(arguments: argparse.Namespace, model: Path) -> Result:
    size = model.stat().st_size
    memory = int(Path("/proc/meminfo").read_text().split()[1]) * 1024
    loading = "none" if 2 * size < 0.9 * memory else "mmap"  # reading it takes a second copy
    runs = [fit_peer(arguments, model, by_ffn=False, loading=loading)]
    if size > arguments.vram_budget * GIB:
        runs.append(fit_peer(arguments, model, by_ffn=True, loading=loading))
        if loading == "none":
            runs.append(fit_peer(arguments, model, by_ffn=False, loading="mmap"))
    keys = {key for run in runs for key in run if key.endswith("_per_s")}
    best: Result = {key: max(run.get(key, 0) for run in runs) for key in keys} | {"runs": runs}
    if arguments.whole:
        best["whole"] = run_peer(arguments, model, "-ngl", 999)
    return best


def batch_peer(arguments: argparse.Namespace, model: Path, placed: Result, *flags: str) -> Result:
    """With the whole layers that fit, and the default way of loading."""
    program = arguments.llama_bench.with_name("llama-batched-bench")
    sizes = ["-npp", 1, "-ntg", arguments.peer_generate or arguments.generate, "-npl", arguments.peer_batch]
    place = ["-t", arguments.threads, "-fa", 1, "-c", 256 * arguments.peer_batch, *placed["flags"].split()[:2], *flags]
    with gpu_peak() as readings:
        rate = run_json(program, "-m", model, *sizes, *place, "--output-format", "jsonl")["speed_tg"]
    return logged({"flags": " ".join(map(str, place)), "decode_tokens_per_s": rate, "peak_vram_bytes": max(readings)})


def on_gpu(arguments: argparse.Namespace) -> Result:
    """Only one file exists at a time. A dense workload has the same one for both engines."""
    dense = arguments.workload.startswith("dense")
    with ExitStack() as files:
        model = files.enter_context(synthesised(arguments, *(["--plain"] if dense else [])))
        result: Result = {"pi": run_pi(arguments, model, *([] if dense else ["--verify"]))}
        result["also"] = [run_pi(arguments, model, *shlex.split(flags)) for flags in arguments.also]
        if not arguments.llama_bench or arguments.workload not in PEER_SHAPES:
            return result
        if not dense:
            files.close()
            model = files.enter_context(synthesised(arguments, "--plain"))
        result["llama.cpp"] = peer = best_peer(arguments, model)
        if arguments.peer_batch:
            ways = [[], ["--no-op-offload"]]
            peer["batched"] = [batch_peer(arguments, model, peer["runs"][0], *flags) for flags in ways]
    return result


def on_cpu(arguments: argparse.Namespace) -> Result:
    """The two take turns, and the round with the median ratio is the result."""
    with synthesised(arguments) as ours, synthesised(arguments, "--plain") as theirs:
        rounds = [
            {"pi": run_pi(arguments, ours), "llama.cpp": run_peer(arguments, theirs, "-ngl", 0)} for _ in range(5)
        ]
        ratios = [each["pi"]["decode_tokens_per_s"] / each["llama.cpp"]["decode_tokens_per_s"] for each in rounds]
        result: Result = rounds[ratios.index(statistics.median(ratios))] | {"ratios": ratios}
        result["pi"] = run_pi(arguments, ours, "--verify") | result["pi"]
    return result


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--workload", choices=[*PEER_SHAPES, "opt-175b"])
    task.add_argument("--chart", type=Path, nargs="+", metavar="RESULT", help="print an SVG of these results")
    parser.add_argument("--llama-bench", type=Path, help="without it, only pi runs")
    parser.add_argument("--bin", type=Path, default=Path(__file__).parent.parent / "build/bin", help="pi's programs")
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"), help="for the models, which are deleted")
    parser.add_argument("--vram-budget", type=float, default=24, metavar="GIB")
    parser.add_argument("--cpu", action="store_true", help="use no GPU")
    parser.add_argument("--whole", action="store_true", help="also run llama.cpp with the whole model on the GPU")
    parser.add_argument("-t", "--threads", type=int, default=16)
    parser.add_argument("-p", "--prompt", type=int, default=512)
    parser.add_argument("-n", "--generate", type=int, default=64)
    parser.add_argument("--peer-generate", type=int, help="fewer tokens for llama.cpp, where it is slow")
    parser.add_argument("--peer-batch", type=int, help="also run llama-batched-bench, with this many sequences")
    parser.add_argument("--also", action="append", default=[], metavar="FLAGS", help="run pi-bench again with these")
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument("-r", "--repetitions", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.cpu and not (arguments.llama_bench and arguments.workload in PEER_SHAPES):
        parser.error("--cpu needs --llama-bench, and a workload that it runs")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if arguments.chart:
        print(draw([json.loads(path.read_text()) for path in arguments.chart]))
        return
    place = f"{arguments.threads} CPU cores" if arguments.cpu else f"{arguments.vram_budget:g} GiB"
    result = on_cpu(arguments) if arguments.cpu else on_gpu(arguments)
    print(json.dumps({"workload": arguments.workload, "place": place} | result))


if __name__ == "__main__":
    main()
