"""The bundle's one program. It also stands in for `python -m`, by which workers and cluster jobs are started."""

import runpy
import sys

if __name__ == "__main__":
    arguments = sys.argv[1:]
    while arguments and arguments[0] in ("-P", "-u"):  # Python's own options, which may come before -m.
        del arguments[0]

    if arguments[:1] == ["-m"]:
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        from voxelkeep_app.cli.main import main

        main()
