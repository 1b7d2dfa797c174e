"""What the jobs' programs share: a fixed amount of work, and a way to give up on it."""

import hashlib
import time
from collections.abc import Iterator

MIB = 1 << 20


def rounds(count: int, deadline_seconds: float = 10) -> Iterator[int]:
    """Counts like range, but a thrashing job would take hours, so it stops and says how far it got."""
    deadline = time.monotonic() + deadline_seconds
    for done in range(count):
        if time.monotonic() > deadline:
            print(f"gave up after {done} of {count}", flush=True)
            return
        yield done


def compute() -> None:
    """About 10 ms of work that needs no memory."""
    hashlib.pbkdf2_hmac("sha512", b"", b"", 12_000)


def filled(mib: int) -> bytes:
    """Not zeros, which the kernel need not back with pages."""
    return b"x" * (mib * MIB)
