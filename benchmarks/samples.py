"""The synthetic messages in `benchmarks/data`."""

from pathlib import Path


def lines_of(name):
    text = (Path(__file__).parent / "data" / f"{name}.txt").read_text("utf-8")
    return [line for line in text.splitlines() if line and not line.startswith("#")]
