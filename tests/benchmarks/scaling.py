"""Ten times the voxels, and ten times the sessions."""

from tests.benchmarks.measuring import print_row
from tests.benchmarks.simulated import NSD_VOXELS, Participant

_DEFAULTS = ("linear", "mlp")


def _compare(title, small, large):
    print_row(title, "before", "after", "ratio", "peak", "version")
    for name, after in large.items():
        before = small[name].seconds
        ratio = f"{after.seconds / before:.1f}"
        print_row(
            name,
            f"{before:.1f} s",
            f"{after.seconds:.1f} s",
            ratio,
            f"{after.peak:.1f} GB",
            f"{after.megabytes:.0f} MB",
        )
    print()


def main(folder):
    voxels = [Participant(folder, count, 3, 1500).measure_session(3, _DEFAULTS) for count in (NSD_VOXELS, 157_000)]
    _compare("15,724 to 157,000 voxels, session 3", *voxels)
    participant = Participant(folder, 1000, 400, 10_000)
    sessions = [participant.measure_session(number, _DEFAULTS) for number in (40, 400)]
    _compare("session 40 to 400, of 1,000 voxels", *sessions)
