"""The project's C++ files and what they include, for the checks in this folder."""

import re
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SEARCH_PATH = [ROOT / "include", ROOT / "examples", ROOT / "tests"]

Command = Sequence[str | Path]


def files(*patterns: str) -> list[Path]:
    """The files that match Git's `patterns`, committed or not."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *patterns]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted(ROOT / name for name in names if (ROOT / name).is_file())


@cache
def included_names(file: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*["<]([^">]+)', file.read_text(encoding="utf-8"), re.MULTILINE)


@cache
def included_files(file: Path) -> list[Path]:
    """The project's own files that `file` includes directly."""
    found = []
    for name in included_names(file):
        candidates = (folder / name for folder in [file.parent, *SEARCH_PATH])
        found += [path.resolve() for path in candidates if path.is_file()][:1]
    return found


def reached_from(starts: Iterable[Path]) -> set[Path]:
    """`starts`, and the project's files that they include by any route."""
    reached: set[Path] = set()
    frontier = set(starts)
    while frontier:
        reached |= frontier
        frontier = {included for file in frontier for included in included_files(file)} - reached
    return reached


def failures(commands: dict[Path, Command], jobs: int) -> int:
    """Runs a command for each file, prints the output of those that fail, and counts them."""

    def fails(file: Path) -> bool:
        result = subprocess.run(commands[file], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        if result.returncode != 0:
            print(f"{file} failed:\n{result.stdout.decode(errors='replace')}", flush=True)
        return result.returncode != 0

    with ThreadPoolExecutor(jobs) as pool:
        return sum(pool.map(fails, commands))
