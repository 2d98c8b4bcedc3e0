"""Streamed fits of Parquet beside merely reading it: python -m benchmarks.streaming

Each contender has a process of its own, for its peak memory (Linux), and they take turns. The
files are removed afterwards, unless --folder keeps them.
"""

import argparse
import multiprocessing
import os
import re
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

import marginfit as mf
from benchmarks.harness import time_once
from benchmarks.suites.large_data import scratch_folder, table_of
from marginfit.io.read import ReadOptions

FILE_BYTES = 200e6
SHAPES = {
    "100 columns": {"n_columns": 100},
    "100 columns, a category": {"n_columns": 100, "levels": 12},
    "100 columns of 3 decimals": {"n_columns": 100, "digits": 3},
    "100 columns, long row groups": {"n_columns": 100, "scale": 4},
    "20 columns": {"n_columns": 20},
    "20 columns, a category": {"n_columns": 20, "levels": 12},
    "50 float32 columns": {"n_columns": 50, "dtype": np.float32},
}
BUDGET = ReadOptions(memory="1GB", streamed=True)


def write_parquet(folder, n_files, n_columns, dtype=np.float64, levels=0, digits=None, scale=1):
    """Copies of one file of `scale` × 200 MB of numbers, written with PyArrow's defaults."""
    n_rows = int(FILE_BYTES / np.dtype(dtype).itemsize / (n_columns + 1))
    table = table_of(n_rows, n_columns, dtype, digits)
    if levels:
        codes = np.random.default_rng(0).integers(levels, size=n_rows)
        table = table.append_column("shop", pa.array([f"s{i}" for i in range(levels)]).take(codes))
    paths = [folder / f"part{index}.parquet" for index in range(n_files)]
    pyarrow.parquet.write_table(pa.concat_tables([table] * scale), paths[0])
    for path in paths[1:]:
        shutil.copyfile(paths[0], path)
    return paths


def by_file(paths):
    for path in paths:
        pyarrow.parquet.read_table(path)


def as_dataset(paths):
    for _ in pyarrow.dataset.dataset(paths).to_batches(fragment_readahead=2):
        pass


def by_batch(paths):
    def read(path):
        for _ in pyarrow.parquet.ParquetFile(path).iter_batches(use_threads=False):
            pass

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(read, paths))


def run_python(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, stdout=subprocess.DEVNULL)


READERS = {"read_table": by_file, "dataset": as_dataset, "iter_batches": by_batch}
FITS = {
    "scan": lambda paths: mf.LinearRegression().fit(mf.scan(paths, "y")).summary(),
    "fit_table": lambda paths: mf.fit_table(paths, "y", read=BUDGET),
    "lasso": lambda paths: mf.fit_table(paths, "y", "lasso", read=BUDGET),
}
PROCESSES = {
    "reading script": lambda paths: run_python(
        "import sys, pyarrow.parquet as pq\nfor path in sys.argv[1:]: pq.read_table(path)", *paths
    ),
    "marginfit fit": lambda paths: run_python(
        "from marginfit.cli.main import main; main()", "fit", *paths, "--target=y", "--memory=1GB"
    ),
}


def measure(name, paths, from_disk):
    """The time of one run, and the peak resident bytes so far of this process or its child."""
    for path in paths if from_disk else ():
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    seconds, _ = time_once(lambda: (READERS | FITS | PROCESSES)[name](paths))
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, 1024 * max(int(peak[1]), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def compare(names, paths, rounds, from_disk):
    """Each contender's best time and peak memory, after a warm-up on one file."""
    runs = {name: [] for name in names}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        for warm_up in [processes[name].submit(measure, name, paths[:1], False) for name in names]:
            warm_up.result()
        for name in rounds * names:
            runs[name].append(processes[name].submit(measure, name, paths, from_disk).result())
    return {name: (min(own)[0], own[-1][1]) for name, own in runs.items()}


def describe(results):
    reading = min(seconds for name, (seconds, _) in results.items() if name in READERS)
    for name, (seconds, peak) in results.items():
        least = results["reading script"][0] if name in PROCESSES else reading
        yield f"{seconds:.2f} s, {least / seconds:.0%}, {peak / 1e6:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[0.8, 8])
    parser.add_argument("-k", default="^100 columns$", help="a pattern for the shapes")
    parser.add_argument("--also", nargs="*", default=[], choices=["lasso", "command"])
    parser.add_argument("--folder", type=Path, help="keep the files here, and use them again")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--from-disk", action="store_true", help="evict the files from the cache")
    options = parser.parse_args()
    names = [*READERS, *(name for name in FITS if name != "lasso" or name in options.also)]
    names += PROCESSES if "command" in options.also else ()
    print(f"| Files | {' | '.join(names)} |\n|{'---|' * (len(names) + 1)}")
    for shape in filter(re.compile(options.k).search, SHAPES):
        file_bytes = FILE_BYTES * SHAPES[shape].get("scale", 1)
        counts = [max(1, round(1e9 * size / file_bytes)) for size in options.gigabytes]
        folder = (options.folder or scratch_folder()) / shape
        if len(paths := sorted(folder.glob("*.parquet"))) < max(counts):
            folder.mkdir(parents=True, exist_ok=True)
            paths = write_parquet(folder, max(counts), **SHAPES[shape])
            os.sync()  # Or the writing would go on beside the first contenders.
        for count in counts:
            results = compare(names, paths[:count], options.rounds, options.from_disk)
            cells = " | ".join(describe(results))
            print(f"| {count * file_bytes / 1e9:g} GB, {shape} | {cells} |", flush=True)
        if options.folder is None:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
