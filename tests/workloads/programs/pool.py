#!/usr/bin/python3
"""A parent that holds a large buffer and runs a multiprocessing pool beside it."""

import argparse
import multiprocessing
import time


def sum_of_squares(count: int) -> int:
    return sum(number * number for number in range(count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start-method", default="fork", choices=["fork", "forkserver"])
    parser.add_argument("--mib", type=int, default=1000, help="size of the parent's buffer")
    parser.add_argument("--workers", type=int, default=200)
    parser.add_argument("--idle", type=float, default=1.5, help="seconds for which the pool then sits idle")
    options = parser.parse_args()

    data = b"x" * (options.mib << 20)
    with multiprocessing.get_context(options.start_method).Pool(options.workers) as pool:
        results = pool.map(sum_of_squares, [50_000] * options.workers)
        time.sleep(options.idle)
    print(f"{len(results)} results beside {len(data) >> 20} MiB of data")


if __name__ == "__main__":
    main()
