#!/usr/bin/env python3
"""Time biloba through its bindings, on the systems of applications.py.

    compare_bindings.py PEER_DIR {plugin,python} [--at-least MEAN] [--each-at-least RATIO]

plugin  petsc_peer.py on two ranks: with `-dll_append ... -ksp_type biloba`, against its fastest known
        configuration. The plug-in's copies of the matrix count.
python  `biloba.solve` against the fastest known of PyAMG, in one process. biloba has two threads, and
        PyAMG only uses one. It installs both into PEER_DIR.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from compare import HERE, Mode, Result, add_options, output_of, petsc_launcher
from compare_applications import ELLIPTIC, application_file, in_turns

# What petsc_peer.py needs to attach the hints.
HINTS = {"bracket": "-block_size 3 -rigid", "lever": "-block_size 3 -rigid", "pressure": "-constants"}
PYAMG = {"tets": ["smoothed", "plain", "classical"], "bracket": ["smoothed"]}
MODES = {
    "plugin": Mode("A PETSc program with -ksp_type biloba", "", ELLIPTIC),
    "python": Mode("biloba.solve, against PyAMG", "", PYAMG),
}


def compare(args: argparse.Namespace, mode: str) -> Iterator[Result]:
    bindings, python = HERE.parent / "bindings", args.peer_dir / "bin" / "python"
    if mode == "plugin":
        output_of([bindings / "petsc" / "build", args.peer_dir, args.peer_dir / "plugin"])
    else:
        output_of([python, "-m", "pip", "install", "-q", "pyamg==5.3.0", bindings / "python"])
    for name, peers in MODES[mode].peers.items():
        if args.only and name not in args.only:
            continue
        path = application_file(args, name)
        if mode == "plugin":
            program = [*petsc_launcher(args), path, "-rhs"]
            library = args.peer_dir / "plugin" / "libbiloba_petsc.so"
            ours = ["-dll_append", library, "-ksp_type", "biloba", *HINTS.get(name, "").split()]
        else:
            program, ours = [python, HERE / "python_peer.py", path], ["biloba"]
        commands = [[*program, *ours]] + [[*program, *peer.split()] for peer in peers]
        yield in_turns(mode, name, path, commands, args.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer_dir", type=Path)
    parser.add_argument("mode", choices=MODES)
    add_options(parser)
    parser.add_argument("--at-least", type=float, default=0, help="fail under this geometric mean")
    parser.add_argument("--each-at-least", type=float, default=0)
    args = parser.parse_args()
    ratios = [result.ratio for result in compare(args, args.mode)]
    if not ratios:
        parser.error(f"--only leaves no case of {args.mode}")
    mean = statistics.geometric_mean(ratios) if all(ratios) else 0
    print(f"{args.mode}: {mean:.2f}x the peer (geometric mean), least {min(ratios):.2f}x")
    sys.exit(mean < args.at_least or min(ratios) < args.each_at_least)


if __name__ == "__main__":
    main()
