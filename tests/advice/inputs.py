"""The jobs' programs and data, and who pays for the data's cache. All of it is in the user's home."""

import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path

from jobs import MIB, run

LMDB_MIB, SQLITE_MIB, INDEX_MIB, SHARD_MIB, SAMPLES_MIB, STREAM_MIB = 300, 200, 200, 100, 128, 900
LINES, LINE_BYTES = 4_000_000, 33


def install_programs() -> None:
    if (kind := run("stat", "--file-system", "--format=%T", ".").strip()) in ("tmpfs", "ramfs"):
        raise SystemExit(f"bench-advice: {Path.cwd()} is on {kind}, where files cannot leave memory")
    shutil.copytree(Path(__file__).with_name("programs"), ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
    # copytree has given the home the mode of the checkout's folder.
    os.chmod(".", 0o755)


def write_random(path: str, mib: int) -> None:
    block = random.randbytes(MIB)
    with open(path, "wb") as file:
        file.writelines([block] * mib)


def write_samples(folder: str) -> None:
    os.mkdir(folder)
    for number in range(SAMPLES_MIB * 16):
        Path(folder, str(number)).write_bytes(random.randbytes(MIB // 16))


def write_lines(path: str) -> None:
    Path(path).write_text(random.randbytes(LINES * 16).hex("\n", 16) + "\n")


MAKERS: dict[str, Callable[[str], object]] = {
    "table.lmdb": lambda path: run("as-user", "python3", "lmdb_table.py", "create", path, str(LMDB_MIB)),
    "table.sqlite": lambda path: run("as-user", "python3", "sqlite_table.py", "create", path, str(SQLITE_MIB)),
    "index.bin": lambda path: write_random(path, INDEX_MIB),
    "shard1.bin": lambda path: write_random(path, SHARD_MIB),
    "shard2.bin": lambda path: write_random(path, SHARD_MIB),
    "stream.bin": lambda path: write_random(path, STREAM_MIB),
    "samples": write_samples,
    "lines.txt": write_lines,
    "relax": lambda path: run("mpicc.mpich", "-O2", "-o", path, "relax.c"),
    "Churn.class": lambda _: run("javac", "Churn.java"),
}


def prepare(name: str, is_cached: bool) -> None:
    """Makes an input if need be. Then either nobody has its cache, or this process has paid for it."""
    path = Path(name)
    if not path.exists():
        MAKERS[name](name)
    for member in list(path.iterdir()) if path.is_dir() else [path]:
        with member.open("rb") as file:
            # The kernel drops only clean pages.
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while is_cached and file.read(MIB):
                pass
