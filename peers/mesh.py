#!/usr/bin/env python3
"""Write the mesh of time_step.py: the drilled block of the system `tets`.

    mesh.py FILE [SCALE]

FILE holds 64-bit words: the number of nodes; each node's position, lumped mass, and 1.0 if it lies on an
end of the block; and then the nodes of each tetrahedron, which ascend, as the tetrahedra do.
"""

import sys
from pathlib import Path

import numpy as np
from applications import drilled_block


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    mesh = drilled_block(0.026 / float([*sys.argv, "1"][2]))
    points, cells = mesh.p.T, np.sort(mesh.t.T.astype(np.int64))
    cells = cells[np.lexsort(cells.T[::-1])]
    volumes = abs(np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]])) / 6
    masses = np.bincount(cells.ravel(), np.repeat(volumes / 4, 4))
    ends = np.isclose(points[:, 0], 0) | np.isclose(points[:, 0], points[:, 0].max())
    parts = [np.array([len(points)], np.int64), np.column_stack([points, masses, ends]), cells]
    Path(sys.argv[1]).write_bytes(b"".join(part.tobytes() for part in parts))


if __name__ == "__main__":
    main()
