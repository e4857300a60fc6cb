"""Runs clang-tidy over all the C++ that g++ compiles. Usage: tidy.py BUILD_FOLDER JOBS

It reads the build's unity units, so the dependencies are analysed once per target instead of once per file. Files that
no unit reaches are checked too: the headers together in one more unit, and each source by itself.
"""

import json
import sys
from pathlib import Path

import sources


def main() -> int:
    build, jobs = Path(sys.argv[1]), int(sys.argv[2])
    compiled = {Path(entry["file"]) for entry in json.loads((build / "compile_commands.json").read_text())}
    units = [file for file in compiled if file.suffix != ".cu"]
    units.sort(key=lambda unit: -len(sources.reached_from([unit])))  # the slowest first, so that no core waits
    reached = sources.reached_from(units)
    strays = [file for file in sources.files("*.cpp") if file not in reached]
    if headers := [file for file in sources.files("*.hpp") if file not in reached]:
        strays.append(build / "unreached_headers.cpp")
        strays[-1].write_text("".join(f'#include "{header}"\n' for header in headers))

    # The rules are named because the units may lie outside the source tree.
    tidy = ["clang-tidy-19", "--quiet", f"-p={build}", f"--config-file={sources.ROOT / '.clang-tidy'}"]
    tidy += ["--extra-arg=-Wno-unknown-warning-option", *(f"--extra-arg=-I{path}" for path in sources.SEARCH_PATH)]
    tidy += ["--extra-arg=-Wno-deprecated-declarations"]  # in libstdc++ 12's stable_sort; g++ still checks ours
    failed = sources.failures({file: [*tidy, file] for file in units + strays}, jobs)
    print(f"{len(units) + len(strays)} units, {failed} failed")
    return 1 if failed or not units else 0


if __name__ == "__main__":
    sys.exit(main())
