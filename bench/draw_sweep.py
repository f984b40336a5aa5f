"""Draws the ratios that `sweep.py --json` wrote: draw_sweep.py PICTURE TITLE=FILE..."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np


def main() -> None:
    picture, *sweeps = sys.argv[1:]
    figure, panels = plt.subplots(
        1, len(sweeps), figsize=(4.6 * len(sweeps), 3.2), sharey=True, squeeze=False
    )
    for panel, sweep in zip(panels[0], sweeps, strict=True):
        title, file = sweep.split("=")
        points = [json.loads(line) for line in Path(file).read_text().splitlines()]
        for size in ("tiny", "cache", "large"):
            if ratios := sorted(p["ratio"] for p in points if p["size"] == size and p["ratio"]):
                panel.plot(np.linspace(0, 100, len(ratios)), ratios, label=size)
        panel.axhline(1, linestyle="--", color="gray")
        panel.set(xlabel="points, from worst to best, %", yscale="log", ylim=(0.1, 100))
        panel.set_title(title, fontsize=10)
        panel.legend()
    panels[0][0].set_ylabel("peer's time over Wootz's")
    figure.tight_layout()
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main()
