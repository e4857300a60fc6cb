"""Compiles each header of the library and the programs alone. Usage: headers.py JOBS

Nearly all of the time would go to the same dependencies, again and again. So some headers are precompiled, and each
header is compiled on top of the largest of those that it includes anyway, which hides no missing include.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path

import sources

SLOW_TO_PARSE = {"immintrin.h", "fmt/format.h", "nlohmann/json.hpp", "Eigen/Core", "xsimd/xsimd.hpp", "CLI/CLI.hpp"}
LEAST_GAIN = 12  # in weight, for which a header is precompiled
LONGEST_CHAIN = 5  # clang 19 crashes on a longer chain of precompiled headers


def compiler() -> list[str]:
    eigen = subprocess.check_output(["pkg-config", "--cflags-only-I", "eigen3"], text=True).strip().removeprefix("-I")
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wno-missing-field-initializers", "-Werror"]
    warnings += ["-Wundef"]  # or a header that lacks core/build.hpp would lose its definitions in silence
    warnings += ["-Wno-deprecated-declarations"]  # in libstdc++ 12's stable_sort
    search = ["-isystem", eigen, *(f"-I{path}" for path in sources.SEARCH_PATH)]
    return ["clang++-19", "-std=c++20", "-fpch-instantiate-templates", "-fno-crash-diagnostics", *warnings, *search]


def bases_of(headers: list[Path]) -> dict[Path, Path | None]:
    reached = {header: sources.reached_from([header]) - {header} for header in headers}

    def weight(header: Path | None) -> int:
        files = [header, *reached[header]] if header else []
        names = {name for file in files for name in sources.included_names(file)}
        return len(names) + 20 * len(names & SLOW_TO_PARSE)

    weights = {header: weight(header) for header in [None, *headers]}
    bases: dict[Path, Path | None] = {}
    chain_lengths: dict[Path, int] = {}  # of those that may be precompiled
    for header in sorted(headers, key=lambda header: len(reached[header])):
        base = max(sorted(reached[header] & chain_lengths.keys()), key=weights.__getitem__, default=None)
        if weights[header] - weights[base] >= LEAST_GAIN and sum(header in each for each in reached.values()) > 2:
            length = chain_lengths[base] + 1 if base else 1
            base, chain_lengths[header] = (base, length) if length <= LONGEST_CHAIN else (None, 1)
        bases[header] = base
    return bases


def check(headers: list[Path], scratch: Path, jobs: int) -> int:
    """Returns how many did not compile. Those that build on such a header are not tried."""
    cxx, bases = compiler(), bases_of(headers)
    units = {header: scratch / f"{number}.hpp" for number, header in enumerate(headers)}
    followers = defaultdict(list)
    for header, base in bases.items():
        followers[base].append(header)

    def compile_alone(header: Path) -> list[Path] | None:
        unit, base = units[header], bases[header]
        unit.write_text(f'#include "{header}"\n' * 2)  # twice, to catch a missing #pragma once
        output = ["-x", "c++-header", "-o", f"{unit}.pch"] if followers[header] else ["-x", "c++", "-fsyntax-only"]
        command: sources.Command = [*cxx, *output, unit]
        quick = [*command, "-include-pch", f"{units[base]}.pch"] if base else None
        if quick and subprocess.run(quick, capture_output=True, check=False).returncode == 0:
            return followers[header]
        # A chain of precompiled headers can lose a macro, so only a failure without one counts.
        return None if sources.failures({header: command}, 1) else followers[header]

    passed = 0
    with ThreadPoolExecutor(jobs) as pool:
        running = {pool.submit(compile_alone, header) for header in followers[None]}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for ready in (future.result() for future in done):
                passed += ready is not None
                running |= {pool.submit(compile_alone, header) for header in ready or []}
    return len(headers) - passed


def main() -> int:
    headers = sources.files("include/*.hpp", "examples/*.hpp")
    with tempfile.TemporaryDirectory() as scratch:
        failed = check(headers, Path(scratch), jobs=int(sys.argv[1]))
    print(f"{len(headers)} headers, {failed} failed or build on one that did")
    return 1 if failed or not headers else 0


if __name__ == "__main__":
    sys.exit(main())
