"""Times a release's default update. `updates` runs it as a script, with that release's code on the path.

Its arguments are the folder of simulated data, and the session's number.
"""

import sys
from pathlib import Path

from tests.benchmarks.simulated import nsd_sized

if __name__ == "__main__":
    measured = nsd_sized(Path(sys.argv[1])).measure_session(int(sys.argv[2]), ("linear", "mlp"))
    print(*(each.seconds for each in measured.values()))
