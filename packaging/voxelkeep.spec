# A folder that runs without Python. It holds the build of torch that is installed.
#   pip install ".[bundle]" && pyinstaller packaging/voxelkeep.spec
from PyInstaller.utils.hooks import collect_data_files, collect_dynamic_libs, collect_submodules, copy_metadata

datas = [
    *collect_data_files("voxelkeep_resources"),
    # Alembic reads migrations as files.
    *collect_data_files("voxelkeep.store", include_py_files=True, includes=["migrations/**/*.py"]),
    *collect_data_files("voxelkeep", includes=["**/*.pyi"]),  # lazy_loader reads the public names from them.
    *collect_data_files("bidsschematools"),
    *collect_data_files("open_clip"),
    *collect_data_files("nilearn", excludes=["**/tests"]),
    *collect_data_files("qtawesome", includes=["fonts/materialdesignicons6*"]),
    *copy_metadata("voxelkeep", recursive=True),
]
hidden = [
    *collect_submodules("voxelkeep"),
    *collect_submodules("submitit.core", lambda name: "test" not in name),
    *collect_submodules("bidsschematools.data"),
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_pdf",
    "matplotlib.backends.backend_svg",
    "scipy.io",  # SciPy loads it at its first use.
]
analysis = Analysis(
    ["bundle_entry.py"],
    binaries=collect_dynamic_libs("torchvision", search_patterns=["*.so", "*.pyd"]),  # It loads them by path.
    datas=datas,
    hiddenimports=hidden,
    excludes=["tkinter", "triton", "pytest", "IPython"],
    module_collection_mode={"open_clip": "pyz+py"},  # TorchScript reads its source.
)
program = EXE(PYZ(analysis.pure), analysis.scripts, exclude_binaries=True, name="voxelkeep")
COLLECT(program, analysis.binaries, analysis.datas, name="voxelkeep")
