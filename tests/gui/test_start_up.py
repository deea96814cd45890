import os
import subprocess
import sys


def test_the_window_opens_without_the_libraries_that_plot_or_read_scans(tmp_path):
    program = (
        "import sys; from voxelkeep_app.gui.application import open_window; "
        "application, window = open_window(); application.processEvents(); "
        "print(sorted({'pyqtgraph', 'matplotlib', 'nibabel', 'scipy', 'h5py'} & set(sys.modules)))"
    )
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen", "XDG_CONFIG_HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip() == "[]"
