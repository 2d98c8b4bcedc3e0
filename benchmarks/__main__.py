"""Run benchmark cases and print a Markdown table of their ratios."""

import argparse
import importlib
import os
import pkgutil
import sys
from pathlib import Path

SUITES = Path(__file__).with_name("suites")
SLOW_BLAS_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules([str(SUITES)])]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("-k", default="", metavar="REGEX", help="only cases whose name matches")
    parser.add_argument("--peers", default="", metavar="REGEX", help="only peers that match")
    parser.add_argument("--list", action="store_true", help="name the cases without running them")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"no suite named {', '.join(sorted(unknown))}")
    for setting in SLOW_BLAS_SETTINGS:  # OpenBLAS reads them when NumPy loads, just below.
        os.environ.pop(setting, None)

    from benchmarks.harness import run_suite

    for name in options.suites or names:
        suite = importlib.import_module(f"benchmarks.suites.{name}")
        run_suite(name, suite.CASES, options.k, options.peers, options.list, sys.stdout)


main()
