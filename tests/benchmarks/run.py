"""Time every job beside its peers, in one run: python tests/benchmarks/run.py [PATTERN] [--chart FILE]"""

import argparse
import importlib
import re
import warnings
from pathlib import Path

from harness import best_times, check


def duration(seconds):
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{seconds / unit:.3g} {name}"


def comparisons(job, times):
    """Yield a peer, its time and the target: for the fastest peer, or for each that has a target."""
    others = {name: time for name, time in times.items() if name != "kalman"}
    targets = job.target if isinstance(job.target, dict) else {min(others, key=others.get): job.target}
    return [(name, others[name], target) for name, target in targets.items() if name in others]


def chart(rows, path):
    import matplotlib.pyplot as plt

    labels, ratios, targets = zip(*rows, strict=True)
    _, ax = plt.subplots(figsize=(10, 1 + 0.2 * len(rows)), layout="constrained")
    colours = ["tab:blue" if ratio >= target else "tab:orange" for ratio, target in zip(ratios, targets, strict=True)]
    ax.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    ax.plot(targets, range(len(rows)), "k|", ms=9, label="target (orange bars miss it)")
    ax.set_yticks(range(len(rows)), labels, fontsize=8)
    ax.set(xscale="log", xlabel="the peer's time over ours", ylim=(len(rows), -1))
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.grid(axis="x", which="both", alpha=0.25)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1))
    plt.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the jobs whose names match")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to repeat each side")
    parser.add_argument("--chart", help="save a chart of the ratios")
    options, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    print("| Job | kalman | Peer | Its time | Ratio | Target |\n|---|--:|---|--:|--:|--:|")
    for module in sorted(Path(__file__).parent.glob("jobs_*.py"), key=lambda path: path.stem != "jobs_linear"):
        for job in importlib.import_module(module.stem).JOBS:
            if not re.search(options.pattern, job.name):
                continue
            sides = job.build()
            check(job, sides)
            times = best_times(sides, options.seconds)
            for peer, time, target in comparisons(job, times):
                ratio = time / times["kalman"]
                shown = f"{ratio:.2f}" if ratio >= target else f"**{ratio:.2f}**"
                cells = job.name, duration(times["kalman"]), peer, duration(time), shown, f"{target:.3g}"
                print("|", " | ".join(cells), "|", flush=True)
                rows.append((f"{job.name} [{peer}]", ratio, target))
    if options.chart:
        chart(rows, options.chart)


if __name__ == "__main__":
    main()
