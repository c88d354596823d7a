#!/usr/bin/env python3
"""Time 50 implicit steps of nonlinear diffusion in biloba and in PETSc, on two ranks.

    time_step.py PEER_DIR [--refresh]

A moving source heats the drilled block of mesh.py, whose conductivity is the root of the temperature, and
so rises up to a hundredfold. Each backward Euler step takes the conductivity of the step before, and is
solved to 1e-8. Both programs, in programs/, share the element arithmetic, which is not timed. Nor is
finding the pattern, which is printed apart. The final states must agree.

With --refresh it times `Solver::refresh` against `Method::build` instead, on the systems of problems.py.
"""

import argparse
import json
import os
import statistics
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compare import FASTEST_KNOWN, HERE, Mode, Result, add_options, built, duration, output_of, system_file

STEPS = 50
# The fastest found among BoomerAMG, GAMG and ICC, lags of 1 to 10, and PETSc's guesses and extrapolation.
GAMG = "-ksp_type cg -pc_type gamg -copy -pc_use_amat 0"
PEERS = [
    f"{GAMG} -lag 2 -extrapolate 3",
    f"{GAMG} -lag 4 -ksp_guess_type fischer -ksp_guess_fischer_model 3,10 -blocked",
]
CASES = ["total", "insertion COO", "insertion MatSetValuesBlocked"]
MODES = {"steps": Mode("50 time steps of nonlinear diffusion", "", dict.fromkeys(CASES, PEERS))}


def ours(name: str) -> list[object]:
    return [os.getenv("BILOBA_MPIEXEC", "mpirun"), "-n", 2, built("--package", "biloba-peers", "--bin", name)]


def state_in(path: Path) -> tuple[float, ...]:
    data = path.read_bytes()[8:]
    return struct.unpack(f">{len(data) // 8}d", data)


def compare(args: argparse.Namespace, mode: str) -> Iterator[Result]:
    tools, mesh = args.peer_dir / "bin", (args.systems or args.peer_dir) / "block.mesh"
    if not mesh.exists():
        output_of([tools / "python", HERE / "mesh.py", mesh])
    with tempfile.TemporaryDirectory() as folder:
        program, states = Path(folder, "time_step"), [Path(folder, f"{i}.petsc") for i in range(1 + len(PEERS))]
        compiler = ["env", f"OMPI_CC={os.getenv('CC', 'cc')}", tools / "mpicc", "-O3", "-Wall", "-Wextra", "-Werror"]
        source = ["-isystem", args.peer_dir / "include", HERE / "programs" / "time_step.c"]
        output_of([*compiler, *source, "-o", program, "-lpetsc", "-lm"])
        commands = [[*ours("time-step"), mesh, states[0]]]
        commands += [
            [tools / "mpirun", "-n", 2, program, mesh, it, *peer.split()] for it, peer in zip(states[1:], PEERS)
        ]
        rounds = [[json.loads(output_of(command)) for command in commands] for _ in range(args.rounds)]
        state, *others = map(state_in, states)
    error = max(abs(a - b) for other in others for a, b in zip(state, other, strict=True)) / max(state)
    if not error < 1e-7:
        sys.exit(f"the final states differ by {error:.1e} of their peak")

    medians = [{key: statistics.median_low(run[key] for run in runs) for key in runs[0]} for runs in zip(*rounds)]
    mine, coo, blocked = medians
    # Each of the peer's solvers is credited with the quicker way to insert.
    quickest = min(coo["insert_s"], blocked["insert_s"])
    best = min((it["steps_s"] - STEPS * (it["insert_s"] - quickest), it["iterations"]) for it in (coo, blocked))
    results = [Result(mode, CASES[0], len(state), mine["steps_s"], mine["iterations"], *best)]
    for case, peer in zip(CASES[1:], (coo, blocked)):
        results.append(Result(mode, case, len(state), mine["insert_s"], 0, peer["insert_s"], 0))
    print(*results, sep="\n")
    print(f"The pattern took {duration(mine['pattern_s'])} and {duration(coo['pattern_s'])}.", end=" ")
    print(f"biloba set up {mine['set_ups']} times. The states agree to {error:.0e}.", flush=True)
    yield from results


def time_refresh(args: argparse.Namespace) -> None:
    program = ours("refresh")
    for name in args.only or FASTEST_KNOWN:
        path = system_file(args, name, dict(args.sizes).get(name, ""))
        times = json.loads(output_of([*program, path, 3 if name == "elasticity" else 1]))
        build, refresh = times["build_s"], times["refresh_s"]
        print(
            f"{name:13} build {duration(build):>8}   refresh {duration(refresh):>8}   {refresh / build:.2f}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer_dir", type=Path)
    parser.add_argument("--refresh", action="store_true")
    add_options(parser)
    args = parser.parse_args()
    if args.refresh:
        time_refresh(args)
    else:
        list(compare(args, "steps"))


if __name__ == "__main__":
    main()
