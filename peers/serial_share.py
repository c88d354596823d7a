#!/usr/bin/env python3
"""Measure the share of set-up and of a solve that runs on one thread, on the systems of applications.py.

    serial_share.py BILOBA PEER_DIR [--only NAME ...] [--at-most PERCENT]

The share is Amdahl's: the time for which one rank with two threads shares no work between them, over the whole
time on one thread. Levels and vectors that are too small to share count as serial. Each time is the median of the rounds.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

from compare import add_options, output_of
from compare_applications import ELLIPTIC, application_file, hints_for


def seconds(args: argparse.Namespace, path: Path, threads: int, key: str) -> list[float]:
    """Of set-up and of the solve."""
    command = [args.biloba.resolve(), "solve", path, *hints_for(path), "--threads", threads, "--profile", "--json"]
    rounds = [json.loads(output_of(command))["profile"]["phases"] for _ in range(args.rounds)]
    return [
        statistics.median(phase[key] for phases in rounds for phase in phases if phase["name"] == name)
        for name in ["set-up", "solve"]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("biloba", type=Path)
    parser.add_argument("peer_dir", type=Path)
    add_options(parser)
    parser.add_argument("--at-most", type=float, default=100, help="fail if both together are above this")
    args = parser.parse_args()
    worst = 0.0
    print("| System | Set-up | Solve | Both |\n|---|---|---|---|")
    for name in args.only or ELLIPTIC:
        path = application_file(args, name)
        serial, whole = seconds(args, path, 2, "serial_seconds"), seconds(args, path, 1, "seconds")
        shares = [100 * part / total for part, total in zip([*serial, sum(serial)], [*whole, sum(whole)])]
        print(f"| {name} |", " | ".join(f"{share:.1f}%" for share in shares), "|", flush=True)
        worst = max(worst, shares[2])
    sys.exit(worst > args.at_most)


if __name__ == "__main__":
    main()
