import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from time import sleep

import pytest

from vision.errors import UserError
from vision.utils.atomic import atomic_file, write_atomically
from vision.utils.folders import claimed_output, is_kept_earlier, keep_earlier


def test_commands_at_once_get_folders_of_their_own_and_leave_no_empty_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    together = Barrier(6)

    def claim(_):
        together.wait(10)
        with claimed_output(None, "job") as folder:
            together.wait(10)
            (folder / "result").touch()
        return folder

    with claimed_output(None, "job") as folder, claimed_output(folder, "job"):
        assert folder.is_dir()
    assert not list(tmp_path.iterdir())
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(claim, range(6)))) == 6
    assert [path.name for path in Path("runs/job").iterdir()] == ["result"]


def test_commands_with_one_out_take_turns_and_keep_out_of_a_run(tmp_path):
    def add_one(_):
        with claimed_output(tmp_path / "out", "job") as folder:
            number = len(list(folder.glob("*.txt")))
            sleep(0.02)
            (folder / f"{number}.txt").touch()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(8)))
    assert len(list(tmp_path.glob("out/*"))) == 8
    (tmp_path / "out/best.safetensors").touch()
    with pytest.raises(UserError, match="training run"):
        add_one(0)


def test_earlier_files_are_numbered_and_told_from_a_users_own(tmp_path, caplog):
    (tmp_path / "earlier/1").mkdir(parents=True)
    (tmp_path / "a").mkdir()
    for text in "23":
        (tmp_path / "a/x.jpg").write_text(text)
        keep_earlier(tmp_path, ["a/x.jpg", "absent"])
    assert [(tmp_path / f"earlier/{number}/a/x.jpg").read_text() for number in "23"] == ["2", "3"]
    assert keep_earlier(tmp_path, ["a/x.jpg"]) is None and str(tmp_path / "earlier/3") in caplog.text
    assert is_kept_earlier(tmp_path / "earlier/2/a/x.jpg") and not is_kept_earlier(tmp_path / "earlier/1/x.jpg")


def test_only_a_dead_writers_partial_file_is_removed(tmp_path):
    path = tmp_path / "file"
    killed = (
        "import os, sys, pathlib, vision.utils.atomic as a\nwith a.atomic_file(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    with atomic_file(path) as file:
        file.write(b"slow")
        subprocess.run([sys.executable, "-c", killed, path], check=True)
        write_atomically(path, b"quick")
    assert path.read_bytes() == b"slow" and list(tmp_path.iterdir()) == [path]
