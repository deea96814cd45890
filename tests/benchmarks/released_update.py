"""Times release 0.1.0's default update. `updates` runs it as a script, with that release's code on the path.

Arguments: `prepare` or `measure`, a folder, and the session's number.
"""

import pickle
import sys
from pathlib import Path

from tests.benchmarks.simulated import nsd_sized
from voxelkeep.recipes import RECIPES

if __name__ == "__main__":
    stage, folder, number = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    (folder / "15724x40x10000").mkdir(parents=True, exist_ok=True)
    participant = nsd_sized(folder)
    if stage == "prepare":
        linear = participant.update(RECIPES["linear"], 1, number - 1, isolated=False)
        network = participant.update(
            RECIPES["mlp"].model_copy(update={"epochs": 1}), 1, 1, None, linear, isolated=False
        )
        (folder / "parents.pickle").write_bytes(pickle.dumps((linear, network)))
    else:
        linear, network = pickle.loads((folder / "parents.pickle").read_bytes())
        linear = participant.update(RECIPES["linear"], number, number, linear, isolated=False)
        network = participant.update(RECIPES["mlp"], number, number, network, linear, isolated=False)
        print(linear.seconds, network.seconds, linear.score.top1.value)
