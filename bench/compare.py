#!/usr/bin/env python3
"""Runs pi-bench and llama.cpp's llama-bench on one GGUF file, on the CPU, and prints the ratios.

The two take turns, and each ratio is the median of the rounds' ratios, because a machine's speed drifts.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple


class Rates(NamedTuple):
    prompt: float
    generation: float


def run_json(*command: object) -> Any:
    try:
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file that both can run")
    parser.add_argument("--llama-bench", type=Path, required=True)
    parser.add_argument("--pi-bench", type=Path, default=Path(__file__).parent.parent / "build/bin/pi-bench")
    parser.add_argument("-t", "--threads", type=int, required=True)
    parser.add_argument("-p", "--prompt", type=int, default=512)
    parser.add_argument("-n", "--generate", type=int, default=64)
    parser.add_argument("--isa", help="passed to pi-bench, to match a llama.cpp built for less than the CPU has")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.prompt, arguments.generate, arguments.rounds) < 1:
        parser.error("every count must be 1 or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    common = ["-m", arguments.model, "-t", arguments.threads, "-p", arguments.prompt, "-n", arguments.generate, "-r", 1]
    isa = ["--isa", arguments.isa] if arguments.isa else []
    ours: list[Rates] = []
    theirs: list[Rates] = []
    peak = 0
    for number in range(arguments.rounds):
        print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
        result = run_json(arguments.pi_bench, *common, *isa, "--device", "cpu", "--json")
        ours.append(Rates(result["prefill_tokens_per_s"], result["decode_tokens_per_s"]))
        peak = max(peak, result["peak_rss_bytes"])
        prompt, generation = run_json(arguments.llama_bench, *common, "-ngl", 0, "-fa", 1, "-o", "json")
        theirs.append(Rates(prompt["avg_ts"], generation["avg_ts"]))

    print("| Tokens per second | pi | llama.cpp | Ratio | Range of the ratio |\n|---|---|---|---|---|")
    for index, test in enumerate(Rates._fields):
        ratios = [our[index] / their[index] for our, their in zip(ours, theirs, strict=True)]
        rates = " | ".join(f"{statistics.median(each[index] for each in side):.1f}" for side in (ours, theirs))
        print(f"| {test} | {rates} | {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |")
    print(f"\npi's peak memory: {peak / 1e6:.0f} MB, for a file of {arguments.model.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
