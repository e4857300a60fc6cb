"""Compiles each header of the library and the programs alone. Usage: headers.py JOBS

Most of the time would go to parsing the same few dependencies, so those are precompiled. A header is given only the
ones that it includes anyway, so that they hide no missing include.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import sources

SLOW_TO_PARSE = ["immintrin.h", "fmt/format.h", "nlohmann/json.hpp", "Eigen/Core", "xsimd/xsimd.hpp"]
WORTH_PRECOMPILING = 4  # headers that need the same dependencies


def compiler() -> list[str]:
    eigen = subprocess.check_output(["pkg-config", "--cflags-only-I", "eigen3"], text=True).strip().removeprefix("-I")
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wno-missing-field-initializers", "-Winvalid-pch"]
    return ["g++", "-std=c++20", *warnings, "-Werror", "-isystem", eigen, *(f"-I{p}" for p in sources.SEARCH_PATH)]


def slow_dependencies(header: Path) -> tuple[str, ...]:
    names = {name for file in sources.reached_from([header]) for name in sources.included_names(file)}
    return tuple(name for name in SLOW_TO_PARSE if name in names)


def check(headers: list[Path], scratch: Path, jobs: int) -> int:
    groups = defaultdict(list)
    for header in headers:
        groups[slow_dependencies(header)].append(header)

    cxx = compiler()
    precompile: dict[Path, sources.Command] = {}
    compile_alone: dict[Path, sources.Command] = {}
    for number, (dependencies, group) in enumerate(groups.items()):
        prelude = scratch / f"{number}.hpp"
        prelude.touch()
        if len(group) >= WORTH_PRECOMPILING:
            prelude.write_text("".join(f"#include <{name}>\n" for name in dependencies))
            precompile[prelude] = [*cxx, "-x", "c++-header", prelude]
        for header in group:  # twice, to catch a missing #pragma once
            twice: sources.Command = ["-include", header, "-include", header]
            compile_alone[header] = [*cxx, "-fsyntax-only", "-include", prelude, *twice, "-x", "c++", "/dev/null"]
    return sources.failures(precompile, jobs) or sources.failures(compile_alone, jobs)


def main() -> int:
    headers = sources.files("include/*.hpp", "examples/*.hpp")
    with tempfile.TemporaryDirectory() as scratch:
        failed = check(headers, Path(scratch), jobs=int(sys.argv[1]))
    print(f"{len(headers)} headers, {failed} failed")
    return 1 if failed or not headers else 0


if __name__ == "__main__":
    sys.exit(main())
