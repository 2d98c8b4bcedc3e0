"""Run the README's Python and its marginfit commands here, with the installed package."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np


def write_houses(name: str, n_rows: int) -> None:
    """A table for the commands that name a user's own file."""
    rng = np.random.default_rng(n_rows)
    area, age = rng.uniform(40, 200, n_rows), rng.uniform(0, 90, n_rows)
    town = rng.choice(["Bath", "York"], n_rows)
    price = 3 * area - age + 40 * (town == "Bath") + rng.normal(100, 20, n_rows)
    lines = map("{:.1f},{:.0f},{},{:.1f}".format, area, age, town, price)
    Path(name).write_text("\n".join(["area,age,town,price", *lines]))


def run(*command: str) -> None:
    print("$", shlex.join(command), flush=True)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


readme = (Path(__file__).parents[1] / "README.md").read_text()
write_houses("houses.csv", 300)
write_houses("new.csv", 5)
for language, code in re.findall(r"```(python|sh)\n(.*?)```", readme, re.DOTALL):
    if language == "python":
        run(sys.executable, "-c", code)
    else:
        for command in re.findall(r"\bmarginfit .*", code):
            run(*shlex.split(command, comments=True))
