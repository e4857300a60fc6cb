#!/usr/bin/env python3
"""Times pi and llama.cpp on one model, in the same GPU memory, on token ids in order.

llama.cpp is run in each of its placements, and its best prefill and its best decode count, even if they come from
different ones. Its cache gets no share for the CPU, which only slows it. Each run is printed as a line of JSON, and
then a table. llama_walk.py says what llama.cpp needs.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

Result = dict[str, Any]
PROMPT = 2048
RATES = ["decode_tokens_per_s", "prefill_tokens_per_s"]


def measure(name: str, command: list[object], flags: list[object], imitate: str = "") -> Result:
    """One run, with the most GPU memory that was in use during it. A run that fails has no rates."""
    watch = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=100"]
    environment = os.environ | {"PI_IMITATE": imitate}
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watcher:
        run = subprocess.run([str(word) for word in command + flags], capture_output=True, check=False, env=environment)
        watcher.terminate()
        peak = max(int(line) for line in watcher.communicate()[0].split())
    result: Result = {"engine": name, "imitate": imitate, "flags": " ".join(map(str, flags)), "peak_mib": peak}
    if run.returncode == 0:
        result |= json.loads(run.stdout.splitlines()[-1])
    else:
        result["error"] = run.stderr.decode(errors="replace")[-300:]
    print(json.dumps(result), flush=True)
    return result


class Peer:
    """Its layers' experts, or their FFNs, are what may stay on the host."""

    def __init__(self, options: argparse.Namespace, plan: Result) -> None:
        self.command: list[object] = [sys.executable, Path(__file__).with_name("llama_walk.py"), options.model]
        self.command += ["--threads", options.threads, "--context", plan["context"], "--prompt", PROMPT]
        self.command += ["--depth", options.depth]
        self.tokens = options.tokens
        self.is_mixture = "expert_bytes" in plan
        self.layers = sum(name.endswith(".experts" if self.is_mixture else ".ffn") for name in plan["placement"])
        self.layer_mib = plan["expert_bytes" if self.is_mixture else "ffn_bytes"] / self.layers / 2**20
        self.least: dict[int, int] = {}

    def run(self, cpu_layers: int, pass_size: int, tokens: int, *flags: object) -> Result:
        placement = ["--cpu-layers", cpu_layers, "--pass-size", pass_size, *flags]
        return measure("llama.cpp", [*self.command, "--tokens", tokens], placement)

    def room(self, budget: str, pass_size: int) -> int:
        """The MiB that are left for them."""
        if pass_size not in self.least:
            self.least[pass_size] = self.run(self.layers, pass_size, 1)["peak_mib"]
        return int(float(budget) * 1024) - self.least[pass_size]

    def by_layers(self, budget: str, pass_size: int) -> Result:
        return self.run(max(self.layers - int(self.room(budget, pass_size) / self.layer_mib), 0), pass_size, 16)

    def by_whole_layers(self, budget: str) -> Result:
        """Each takes its attention and its cache along. llama.cpp counts the head as a layer."""
        room = float(budget) * 1024 - self.run(0, 512, 1, "--gpu-layers", 1)["peak_mib"]
        attention = room - self.room(budget, 512)
        count = int(room / (self.layer_mib + attention / self.layers))
        return self.run(0, 512, 16, "--gpu-layers", count + 1)

    def placements(self, budget: str) -> list[Result]:
        if budget == "all":
            return [self.run(0, PROMPT, self.tokens)]
        if not self.is_mixture:
            return [self.by_layers(budget, 512), self.by_layers(budget, PROMPT), self.by_whole_layers(budget)]
        cached = self.run(self.layers, 512, self.tokens, "--cache-mib", self.room(budget, 512) - 32)
        return [cached, self.by_layers(budget, PROMPT)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, such as one from pi-synth")
    parser.add_argument("budgets", nargs="+", help="in GiB, or 'all'")
    parser.add_argument("--pi-bench", type=Path, default=Path(__file__).parents[1] / "build/bin/pi-bench")
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=256, help="that are decoded untimed, and then timed")
    parser.add_argument("--depth", type=int, default=0, help="tokens in the context before the prompt")
    parser.add_argument("--imitate", action="append", default=[], help="also run pi with this PI_IMITATE in a budget")
    options = parser.parse_args()

    own: list[object] = [options.pi_bench.absolute(), "-m", options.model, "--json"]
    own += ["-t", options.threads, "-c", options.depth + 2 * PROMPT]
    plan = json.loads(subprocess.run([*map(str, own), "--dry-run"], stdout=subprocess.PIPE, check=True).stdout)
    own += ["--walk", "--depth", options.depth, "-p", PROMPT, "-n", options.tokens]
    peer = Peer(options, plan)
    table = ["GiB    decode: pi, llama.cpp         prefill: pi, llama.cpp"]
    for budget in options.budgets:
        limit: list[object] = [] if budget == "all" else ["--vram-budget", budget]
        theirs = peer.placements(budget)
        for imitate in ["", *options.imitate] if limit else [""]:
            ours = measure("pi", own, limit, imitate)
            pairs = [(ours.get(rate, 0), max(each.get(rate, 0) for each in theirs)) for rate in RATES]
            if not all(all(pair) for pair in pairs):
                sys.exit(f"an engine did not run in the budget {budget}")
            table.append(f"{budget:<5}" + "".join(f"{a:>10.1f}{b:>10.1f}{a / b:>8.2f}x " for a, b in pairs) + imitate)
    print(*table, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
