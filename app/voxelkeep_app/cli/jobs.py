"""The command that shows and steers a study's jobs."""

from typing import Annotated

import typer

from voxelkeep_app.cli.terminal import StudyPath, open_study, print_table

app = typer.Typer()


@app.command("jobs")
def jobs(
    study: StudyPath,
    cancel: Annotated[int | None, typer.Option(metavar="JOB", help="Cancel this one.")] = None,
    retry: Annotated[int | None, typer.Option(metavar="JOB", help="Queue this one again.")] = None,
    log: Annotated[int | None, typer.Option(metavar="JOB", help="Print this one's results and log.")] = None,
) -> None:
    """List the open and the latest jobs. One whose worker has died is started again."""
    queue = open_study(study).jobs
    if cancel is not None:
        queue.cancel(cancel)
    if retry is not None:
        queue.retry(retry)
    queue.resume()
    if log is not None:
        print(queue.get(log).details)
        return

    rows = []
    for job in queue.recent():
        state = f"{job.fraction:.0%}" if job.state == "running" else job.state
        rows.append([str(job.id), job.title, state, job.message])
    print_table("", ["Job", "What", "State", "Message"], rows)
