import json
import shutil
import signal
from pathlib import Path

import pytest

import vision
from vision.checkpoint.model_file import read_model_file, write_model_file
from vision.data.images import read_image
from vision.inference.video import VideoWriter


@pytest.fixture
def predict(cli, trained, blocks):
    """Runs `predict` into out/, beside a/x.png, a/y.png, another b/x.png and a clip of 6 frames."""
    for index, name in enumerate(("a/x.png", "a/y.png", "b/x.png"), 3):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(blocks / f"val/val{index}.png", name)
    video = VideoWriter(Path("clip.mp4"), 10)
    for _ in range(6):
        video.write(read_image("a/x.png"))
    video.close()
    return lambda *words, model=trained.best: cli("predict", model, *words, "--out", "out")


def scores(folder="out"):
    """By file name and frame."""
    found = {}
    for row in json.loads(Path(folder, "detections.json").read_text()):
        found.setdefault((row["file_name"], row.get("frame")), []).append(row["score"])
    return found


def contents(folder="out"):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def stop_at(monkeypatch, call, number):
    calls, run = [], vision.Model._output

    def stopping(self, batch):
        calls.append(batch)
        if len(calls) == call:
            assert signal.getsignal(number) != signal.SIG_DFL, "the process would die with nothing written"
            signal.raise_signal(number)
        return run(self, batch)

    monkeypatch.setattr(vision.Model, "_output", stopping)


def test_other_sources_survive_and_equal_names_stay_apart(predict, trained):
    for source in ("a/x.png", "a/y.png", "b/x.png"):
        assert predict(source)[0] == 0
    model, files = vision.load(trained.best), {"x.png": "a/x.png", "y.png": "a/y.png", "b/x.png": "b/x.png"}
    assert scores() == {(name, None): model.predict(file).scores.tolist() for name, file in files.items()}
    assert read_image("out/x.png.boxes.jpg").shape == read_image("a/x.png").shape
    before = contents()
    assert predict("a", "b")[0] == 0 and contents() == before


@pytest.mark.parametrize("change", ["threshold", "model", "photo", "foreign"])
def test_results_of_something_else_are_kept(predict, trained, change):
    shutil.copy(trained.best, "model.safetensors")
    predict("a", model="model.safetensors")
    words = ["--threshold", 0] if change == "threshold" else []
    if change == "model":
        description, tensors = read_model_file(trained.best)
        tensors["head.classify.bias"] += 0.1
        write_model_file(Path("model.safetensors"), description, tensors)
    elif change == "photo":
        shutil.copy("a/y.png", "a/x.png")
    elif change == "foreign":
        Path("out/detections.json").write_text(
            json.dumps(json.loads(Path("out/detections.json").read_text()), indent=1)
        )
    before = contents()
    for _ in range(2):
        assert predict("a/x.png", *words, model="model.safetensors")[0] == 0
    for name in ("detections.json", "x.png.boxes.jpg"):
        assert Path("out/earlier/1", name).read_bytes() == before[Path(name)]
    assert not Path("out/earlier/2").exists() and (("y.png", None) in scores()) == (change == "photo")
    assert "holds no images" in predict("out")[1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_keeps_finished_work_and_earlier_work(predict, monkeypatch, number):
    words = "a", "clip.mp4", "--threshold", 0
    stop_at(monkeypatch, 6, number)
    assert predict(*words)[0] == 128 + number
    assert set(scores()) == {("a/x.png", None), ("a/y.png", None), *(("clip.mp4", frame) for frame in range(3))}
    assert predict(*words)[0] == 0 and len(scores()) == 8

    whole, video = scores(), Path("out/clip.mp4.boxes.mp4").read_bytes()
    stop_at(monkeypatch, 6, number)
    assert predict(*words)[0] == 128 + number
    assert scores() == whole and Path("out/clip.mp4.boxes.mp4").read_bytes() == video


def test_the_next_command_takes_up_what_a_killed_one_had_finished(predict, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("vision.inference.predict_folder.PredictFolder.commit", lambda _: None)
        predict("a/x.png")
    with Path("out/.detections.journal").open("a") as journal:
        journal.write('["y.png", 0, [{"file_na')
    assert predict("a/y.png")[0] == 0 and set(scores()) == {("x.png", None), ("y.png", None)}


def test_pictures_that_cannot_be_written_lose_no_detections(predict):
    Path("out/clip.mp4.boxes.mp4").mkdir(parents=True)
    Path("out/b").touch()
    code, printed = predict("a", "b", "clip.mp4", "--threshold", 0)
    assert code == 2 and "clip.mp4.boxes.mp4 cannot be written" in printed and "x.png.boxes.jpg cannot be" in printed
    assert len(scores()) == 9 and Path("out/a/y.png.boxes.jpg").exists() and not list(Path("out").rglob(".*"))
