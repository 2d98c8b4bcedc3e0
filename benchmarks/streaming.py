"""Time and peak memory of streamed fits as the rows grow tenfold: python -m benchmarks.streaming

Each contender runs in a process of its own. The files are removed afterwards.
"""

import argparse
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import marginfit as mf
from benchmarks.harness import time_once
from benchmarks.suites.large_data import FILE_BYTES, readers, scratch_folder, write_parquet
from marginfit.io.read import ReadOptions


def contenders(paths):
    return {
        "reading only": readers(paths)["dataset"],
        "scan": lambda: mf.LinearRegression().fit(mf.scan(paths, "y")).summary(),
        "fit_table": lambda: mf.fit_table(
            paths, "y", read=ReadOptions(memory="1GB", streamed=True)
        ),
    }


def measure(name, paths, from_disk):
    """The best time after a warm-up on one file, and the peak resident bytes (Linux)."""
    contenders(paths[:1])[name]()
    for path in paths if from_disk else ():
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    seconds = min(time_once(contenders(paths)[name])[0] for _ in range(1 if from_disk else 2))
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, 1024 * int(peak[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--columns", type=int, default=100)
    parser.add_argument("--folder", type=Path, help="keep the files here, and use them again")
    parser.add_argument("--from-disk", action="store_true", help="evict the files from the cache")
    options = parser.parse_args()
    n_files = round(options.gigabytes * 1e9 / FILE_BYTES)
    folder = options.folder or scratch_folder()
    paths = sorted(folder.glob("*.parquet")) or write_parquet(folder, n_files, options.columns)
    print("| Numbers | Work | Time | Speed against reading | Peak memory |\n|---|---|---|---|---|")
    for some in [paths] if options.from_disk else [paths[: max(1, n_files // 10)], paths]:
        reading = None
        for name in contenders(some):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, peak = process.submit(measure, name, some, options.from_disk).result()
            reading = reading or seconds
            print(
                f"| {len(some) * FILE_BYTES / 1e9:g} GB | {name} | {seconds:.3g} s "
                f"| {reading / seconds:.0%} | {peak / 1e6:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
