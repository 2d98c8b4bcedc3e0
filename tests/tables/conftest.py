import numpy as np
import pandas as pd
import pytest

from marginfit.cli.main import main


@pytest.fixture
def houses():
    """Numbers, a category, a date, and a positive price that depends on all three."""
    rng = np.random.default_rng(0)
    n = 300
    frame = pd.DataFrame(
        {
            "area": rng.uniform(40, 200, n).round(1),
            "rooms": rng.integers(1, 7, n),
            "town": rng.choice(["Avon", "Bray", "Cork"], n, p=[0.2, 0.5, 0.3]),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(n) * 3, "D"),
        }
    )
    days = (frame.sold - frame.sold.min()).dt.days
    premium = frame.town.map({"Avon": 60, "Bray": 0, "Cork": -40})
    noise = rng.normal(0, 15, n)
    return frame.assign(
        price=(200 + 1.5 * frame.area + 25 * frame.rooms + premium + 0.1 * days + noise).round(2)
    )


@pytest.fixture
def patients():
    """Two classes, whose true probability is logistic in `dose` and `ward`."""
    rng = np.random.default_rng(1)
    n = 400
    frame = pd.DataFrame(
        {
            "dose": rng.normal(50, 10, n),
            "age": rng.uniform(20, 80, n),
            "ward": rng.choice(["east", "west"], n),
        }
    )
    odds = np.exp((frame.dose - 55) / 5 + (frame.ward == "west"))
    return frame.assign(cured=np.where(rng.random(n) < odds / (1 + odds), "yes", "no"))


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """Run a command in an empty folder; gives its exit status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capfd.readouterr()

    return run_command
