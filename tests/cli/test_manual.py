import re
import runpy
import shlex
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path

import nibabel
import numpy as np

from tests.support.lab import Lab
from tests.support.scanner import lab_scan
from voxelkeep import Study
from voxelkeep.learning import loop
from voxelkeep.learning.networks import training
from voxelkeep_app.cli.main import app, run

_ROOT = Path(__file__).parents[2]
_PAGES = [_ROOT / "README.md", *sorted(_ROOT.glob("docs/*.md"))]
# Later pages use what earlier ones made.
_FIRST = ["README", "scripting", "inputs", "datasets", "install", "galleries", "comparing"]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def test_the_reference_is_up_to_date_and_lists_every_command():
    text = (_ROOT / "docs/reference.md").read_text("utf-8")
    assert text == runpy.run_path(_ROOT / "packaging/write_reference.py")["reference"](), "Run write_reference.py."
    assert [command.name for command in app.registered_commands if f"**{command.name}**" not in text] == []


def test_every_link_leads_somewhere():
    for page in [*_PAGES, _ROOT / "CHANGELOG.md"]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                page.name,
                anchor,
            )


def write_the_examples_files(clip):
    few = Lab(Path("lab").absolute(), clip, image_count=40, voxels=12, session_count=22, trials=24)

    def volume(name, array):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        nibabel.Nifti1Image(array.astype(np.float32).T.reshape(2, 2, 3, *array.shape[:-1]), np.eye(4)).to_filename(name)

    for folder in ("stimuli", "photos"):
        shutil.copytree(few.images, folder)
    scan, names = lab_scan(few, noise_voxels=0, runs=1)
    for root in ("fmriprep", "bids"):
        Path(root).mkdir()
        Path(root, "dataset_description.json").write_text("{}")
    within = "sub-01/ses-1/func"
    scan.write(Path("fmriprep", within), names, "sub-01_ses-1_task-view", events_folder=Path("bids", within))
    for name, number in (
        ("imagery.nii.gz", 22),
        *((f"sessions/sub-02/ses-{n}/betas.nii", n) for n in range(1, 22)),
    ):
        volume(name, few.sessions[number].betas)
        if number < 22:
            shutil.copy(few.table(number), Path(name).with_name("trials.csv"))
    for name in (
        "mask.nii.gz",
        "sessions/sub-02/mask.nii.gz",
        "nsd/nsddata/ppdata/subj01/func1pt8mm/roi/nsdgeneral.nii.gz",
    ):
        volume(name, np.repeat([1, 2], 6))
    volume(
        "nsd/nsddata_betas/ppdata/subj01/func1pt8mm/betas_fithrf_GLMdenoise_RR/betas_session01.nii.gz",
        few.sessions[2].betas,
    )
    Path("nsd/nsddata/ppdata/subj01/behav").mkdir()
    shutil.copy(few.table(2), "nsd/nsddata/ppdata/subj01/behav/responses.tsv")
    few.study(Path("nsd-study"))
    np.save("tokens.npy", np.eye(512)[:3])
    Path("names.txt").write_text("a\nb\nc\n")
    Path("classes.csv").write_text("\n".join(["image,class", *(f"{name},cat" for name in few.names)]))


def test_the_shell_examples_run(lab, tmp_path, monkeypatch, capsys):
    def briefly(network, schedule, batch_losses, *rest):
        return loop.train(network, replace(schedule, epochs=1), lambda epoch: islice(batch_losses(epoch), 1), *rest)

    monkeypatch.setattr(training, "train", briefly)
    monkeypatch.chdir(tmp_path)
    write_the_examples_files(lab.clip)
    pages = sorted(_PAGES, key=lambda page: _FIRST.index(page.stem) if page.stem in _FIRST else len(_FIRST))
    lines = [line for page in pages for block in examples(page, "sh") for line in block.splitlines()]
    for line in [line for line in lines if line.startswith("voxelkeep")]:
        code = run(shlex.split(line, comments=True)[1:])
        said = capsys.readouterr()
        # What `doctor` finds depends on the computer.
        assert code == 0 or said.out.startswith("Versions"), (line, said.err)
    assert Path("paper/results.csv").exists() and Study("memory").settings.cluster == "slurm"
    shutil.rmtree("clip")


def test_the_python_example_runs(lab, tmp_path, monkeypatch):
    few = Lab(tmp_path / "few", lab.clip, image_count=40, voxels=12, session_count=1, trials=60)
    monkeypatch.chdir(tmp_path)
    for source, name in ((few.images, "stimuli"), (few.betas(1), "betas.npy"), (few.table(1), "trials.csv")):
        shutil.move(source, name)
    for page in _PAGES:
        for example in examples(page, "python"):
            exec(example, {})
    assert (tmp_path / "session1.pdf").read_bytes().startswith(b"%PDF")


def test_the_files_that_the_architecture_names_are_there():
    text = (_ROOT / "docs/architecture.md").read_text("utf-8")
    paths = re.findall(r"`(\w+/[\w/.]*)`", text)
    assert paths
    assert [path for path in paths if not ((_ROOT / path).exists() or (_ROOT / "core/voxelkeep" / path).exists())] == []
