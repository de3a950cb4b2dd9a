"""Only what is plainly harmless is stored or shown, whichever way a user's text comes in."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from loaderscope.sandbox import folder as trials
from loaderscope.sandbox import remarks
from loaderscope.store import private, quotations, secrets
from loaderscope.store.creation import create_node
from loaderscope.store.reader import RunFolder

OLD_RUN = Path(__file__).parents[1] / "fixtures" / "format-1"


def stored_in(folder):
    return b"".join(bytes(path) + path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "arguments",
    [
        "hunter2",
        "--anything hunter2",
        "--anything=hunter2",
        "-phunter2",
        "-m hunter2",
        "--password 'two words hunter2'",
        "--password --Hunter2",
        "--password /hunter2",
        "--password hunter2=1",
        "+wandb.entity=hunter2",
        "AWS_SECRET_ACCESS_KEY=hunter2",
        "hunter2==",
        "--blob /k7MDhunter2NG/bPxRfiCY",
        "postgres://me:hunter2/x@db/x",
        "https://hunter2@host/train.py",
        "host.example/hooks/hunter2",
        "'https://bucket/x?a=1&X-Amz-Signature=hunter2'",
        "-c 'python train.py --token hunter2 --lr 1'",
        """'{"name": "hunter2"}'""",
        "'Authorization: Bearer hunter2'",
        "hf_hunter2hunter2hunter2",
    ],
)
def test_an_argument_that_is_not_plainly_harmless_is_masked(arguments, tmp_path):
    masked = secrets.mask_command(["python", "train.py", *shlex.split(arguments)], str(tmp_path))
    assert masked[:2] == ["python", "train.py"]
    assert "unter2" not in " ".join(masked)


def test_a_number_is_masked_when_it_is_long_or_called_a_secret():
    command = ["python", "--pin", "1234", "--db_password=1234", "--card", "4111111111111111"]
    assert secrets.mask_command(command) == ["python", "--pin", "***", "--db_password=***", "--card", "***"]


@pytest.mark.parametrize(
    "line",
    [
        "python3.11 -u train.py --max_tokens=512 --lr 3e-4 --size 224x224 --gpus 0,1 --amp true --batchSize -1",
        "uv run torchrun --nnodes=1:4 -m app.train --data /data/imagenet-1k --config configs/resnet50.yaml",
        "accelerate launch train.py +trainer.max_epochs=3 --from Xq7Zp9 --to Xq7Zp9/new",
    ],
)
def test_programs_options_numbers_and_local_paths_are_kept(line, tmp_path):
    (tmp_path / "Xq7Zp9").mkdir()
    assert secrets.mask_command(line.split(), str(tmp_path)) == line.split()


@pytest.mark.parametrize("has_home", [True, False])
def test_the_true_command_stays_with_its_user_and_follows_a_moved_run(tmp_path, monkeypatch, has_home):
    mine = tmp_path / "mine"
    mine.mkdir()
    monkeypatch.setenv("LOADERSCOPE_DIR", str(tmp_path / "runs"))
    monkeypatch.setenv("XDG_STATE_HOME", str(mine) if has_home else "/dev/null")
    monkeypatch.setenv("TMPDIR", str(mine))
    command = ["bash", "-c", "KEY=hunter2 python hunter2.py", "caf\udce9"]
    variables = {"PYTHONPATH": "/src:hunter2", "OMP_NUM_THREADS": "2"}
    node = create_node(None, command, mode="run", environment=variables | {"KEY": "other"}, directory="/")
    assert b"hunter2" not in stored_in(tmp_path / "runs")
    run = RunFolder(node.parents[1].rename(tmp_path / "moved"))
    assert run.command == "bash -c 'KEY=***' '***'"
    assert run.nodes[0].info["environment"] == {"PYTHONPATH": "/src:***", "OMP_NUM_THREADS": "2"}
    assert private.invocation_of(run.nodes[0].info) == (command, "/", variables)
    assert [path.stat().st_mode & 0o777 for path in sorted(mine.rglob("*"))] == [0o700, 0o600]
    shutil.rmtree(mine)
    assert private.invocation_of(run.nodes[0].info) is None


@pytest.mark.parametrize(
    ("source", "last_line"),
    [
        ('get("https://me:pw@host/a", password=\'it\\\'s\')  # or "hunter2"', "get(\"***\", password='***')"),
        ('row["image_path"], open("/data/a.bin", "rb"), 4096', 'row["image_path"], open("/data/a.bin", "rb"), 4096'),
        ('login("""one\nhunter2""", wait())', '""", wait())'),
        ('login(f"""one\nhunter2 {wait()}', ""),
        ('login("one \\\nhunter2", wait())', '", wait())'),
        ('login(f"{keys["hunter2"]}")', 'login(f"***"'),
        ("# don't\npay(4111111111111111, b'#hunter2')", "pay(***, b'***')"),
    ],
)
def test_a_source_line_loses_its_strings_and_comments(source, last_line):
    lines = f"{source}\n".splitlines(keepends=True)
    assert quotations.source_line(lines, len(lines)) == last_line


def test_a_trials_texts_are_whole_only_for_its_user(tmp_path, monkeypatch):
    (folder,) = Path(shutil.copytree(OLD_RUN / "trials", tmp_path / "trials")).iterdir()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    state = trials.read(folder)
    assert state["notes"] == json.loads((folder / "trial.json").read_text())["notes"]
    place = '  File "/job/train.py", line 3, in load'
    error = f"Traceback (most recent call last):\n{place}\n    get('hunter2')\nKeyError: hunter2\nhunter2"
    state["variants"][1].update(status="failed", error=error, notes=["Packed dataset.index['hunter2']."])
    (folder / "trial.json").write_text(json.dumps(state))

    gist = trials.read(folder)
    assert gist == remarks.storable(state) and "hunter2" not in json.dumps(gist)
    assert gist["variants"][1]["error"].splitlines()[1:3] == [place, "KeyError"]
    remarks.keep(folder, remarks.whole(state))
    assert trials.read(folder) == state
