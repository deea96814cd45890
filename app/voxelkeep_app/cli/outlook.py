"""The command that says whether a subject is worth more sessions."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from voxelkeep_app.cli.terminal import AsJson, StudyPath, open_study

if TYPE_CHECKING:
    from voxelkeep.outlook.results import Outlook

app = typer.Typer()


@app.command("outlook")
def outlook(
    study: StudyPath,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Default: every subject.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a subject is worth more sessions, with the evidence and a forecast."""
    from voxelkeep import wording
    from voxelkeep.outlook.results import SCORE_NOTE

    opened = open_study(study)
    outlooks = opened.outlook.of_all() if subject is None else [opened.outlook.of(subject)]
    if as_json:
        print(json.dumps({"subjects": [each.model_dump(mode="json") for each in outlooks]}, indent=2))
        return

    if opened.settings.simulated:
        print(wording.SIMULATED)
    if not outlooks:
        print("No session yet. Add one with `voxelkeep add`.")
    for each in outlooks:
        _print_outlook(each)
    if any(each.curve for each in outlooks):
        print(SCORE_NOTE)


def _print_outlook(outlook: "Outlook") -> None:
    """Prints a subject's verdict, and below it each finding and the forecast."""
    from voxelkeep.outlook.results import GRADE_NAMES, TOPIC_NAMES

    print(f"{outlook.subject}: {outlook.verdict_name}. {outlook.reason}")
    for finding in outlook.findings:
        print(f"  {TOPIC_NAMES[finding.topic]} ({GRADE_NAMES[finding.grade]}): {finding.text}")
    if outlook.others:
        print(f"    {outlook.others_sentence()}")
    print(f"  Forecast: {outlook.forecast.text}")
