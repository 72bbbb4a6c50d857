import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

import vision
from vision.config import ClassicHeadConfig, Config, ModelConfig
from vision.utils import registry

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def run(custom, tmp_path_factory):
    records = []
    run = vision.train(custom, out=tmp_path_factory.mktemp("run"), callbacks=[records.append])
    return run, records


def logged(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def test_the_parts_get_their_options_and_all_train(run, custom):
    fresh = vision.create_model(run[0].folder / "config.yaml", ["red", "lime"])  # from text
    assert (fresh.criterion.log_variance, fresh.criterion.l1_weight, fresh.criterion.matcher.l1_cost) == (0.5, 3, 4)

    trained = vision.load(run[0].best).detector
    assert trained.backbone.colour.widths == (6, 10)
    assert trained.backbone.fusion.share == 0.25
    assert trained.neck.project.weight.shape == (16, 10, 3, 3)
    assert trained.head.dropout.p == 0.1
    for name, weight in trained.state_dict().items():  # also the stage that the config freezes, as it is random
        assert 0 < (weight - fresh.detector.state_dict()[name]).abs().max() < 0.05, name
    state = load_file(run[0].folder / "resume.safetensors")
    assert 0 < abs(state["training/weights/criterion.log_variance"] - 0.5) < 0.01


def test_callbacks_get_the_records_of_the_log(run):
    finished, records = run
    assert records == logged(finished.folder)
    assert [(record["kind"], record["step"]) for record in records] == [("train", 1), ("val", 2), ("val", 4)]
    assert "loss_variance" in records[0]


def test_a_run_that_a_callback_stops_has_a_model_and_resumes_bit_for_bit(run, custom, tmp_path):
    records = []
    stopped = vision.train(custom, out=tmp_path, callbacks=[dict.clear, lambda record: True, records.append])
    assert [(record["kind"], record["step"]) for record in records] == [("train", 1), ("val", 1)]
    assert [category.name for category in vision.load(stopped.best).categories] == ["red", "lime"]

    # A number, as from file.write, does not stop it.
    vision.train(vision.load_config(custom), out=tmp_path, resume=True, callbacks=[records.append, lambda record: 1])
    assert records == logged(tmp_path)
    resumed, unbroken = (load_file(folder / "resume.safetensors") for folder in (tmp_path, run[0].folder))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_two_ranks_know_the_parts_and_obey_a_closure(custom, tmp_path):
    records = []

    def stop_after_validation(record):
        records.append(record)
        return record["kind"] == "val"

    vision.load_config(custom)
    run = vision.train(custom | {"plugins": []}, out=tmp_path, devices=2, callbacks=[stop_after_validation])
    assert records == logged(tmp_path)
    assert [record["step"] for record in records] == [1, 2]
    assert records[0]["loss_variance"] == pytest.approx(0.5)
    assert vision.load(run.best).detector.backbone.fusion.gain != 1


def test_the_model_is_saved_again_and_exported(run, few_pairs, tmp_path):
    model = vision.load(run[0].best)
    model.save(tmp_path / "new/copy.safetensors")
    copy = vision.load(tmp_path / "new/copy.safetensors")
    colour, thermal = (few_pairs / "val" / camera / "val0.png" for camera in ("visible", "thermal"))
    first, second = (one.predict(colour, 0, thermal=thermal) for one in (model, copy))
    assert len(first) == 16
    assert (first.boxes == second.boxes).all() and (first.scores == second.scores).all()
    assert vision.export(tmp_path / "new/copy.safetensors", tmp_path / "model.onnx") < 1e-4


def test_the_model_serves_as_init(run, plugin, few_pairs, cli):
    options = ["--init", run[0].best, "--data", few_pairs, "--plugin", plugin, "--out", "tuned"]
    code, printed = cli("train", "finetune", *options, "train.epochs=1", "train.loggers=[]")
    assert code == 0, printed
    before, after = load_file(run[0].best), load_file("tuned/best.safetensors")
    torch.testing.assert_close(after, before, rtol=0, atol=2e-3)
    assert yaml.safe_load(Path("tuned/config.yaml").read_text())["plugins"] == [plugin]


def test_class_rows_follow_their_names_in_a_users_head(run):
    old = load_file(run[0].best)["head.score.weight"]
    for classes in (["lime", "red"], ["lime", "red", "blue"]):
        new = vision.create_model("finetune", classes, {"init": run[0].best}).detector.head.score.weight
        assert new[:2].equal(old.flip(0))


def test_the_models_backbone_serves_another_model(run):
    model = vision.create_model({"model.backbone.name": run[0].best}, ["cat"])
    assert model.detector.backbone.fine.weight.equal(load_file(run[0].best)["backbone.colour.fine.weight"])


def test_opening_a_file_imports_nothing_and_names_the_missing_part(run, plugin, few_pairs, tmp_path):
    shutil.copy(plugin, tmp_path)  # where it could be imported by name too
    shutil.copytree(run[0].folder, tmp_path / "run")
    annotations = json.loads((few_pairs / "val/_annotations.coco.json").read_text())["annotations"]
    (tmp_path / "found.json").write_text(json.dumps([one | {"score": 1} for one in annotations]))
    script = f"""
import sys, pytest, vision
for file in ("run/best.safetensors", "run/resume.safetensors"):
    with pytest.raises(vision.UserError, match="backbone 'patches' is not registered.*add: --plugin .*tiny_parts.py"):
        vision.load(file)
with pytest.raises(vision.UserError, match="(?s)'patches'.*'blend'.*'coarsest'.*'cells'.*'balanced'"):
    vision.train({{}}, {str(few_pairs)!r}, "run", resume=True)
with pytest.raises(vision.UserError, match="'patches' is not registered"):
    vision.create_model("finetune", ["red"], {{"init": "run"}})

from vision.cli import main
sys.argv = "viper-detr evaluate --results found.json --data run/config.yaml".split()
with pytest.raises(SystemExit, match="0"):
    main()
assert "tiny_parts" not in sys.modules

sys.argv = "viper-detr evaluate run --data run/config.yaml --plugin tiny_parts".split()
main()
"""
    environment = os.environ | {"PYTHONPATH": str(Path(vision.__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.fusion.name": "blnd"}, "fusion 'blnd' is not registered. Did you mean blend"),
        ({"model.backbone.name": "patchs"}, "No plugin has registered the backbone 'patchs'"),
        ({"model.fusion.shar": 1}, "no option 'shar'. Did you mean share"),
        ({"model.neck.blocks": 2}, "no option 'blocks'. It takes kernel"),
        ({"model.neck.kernel": "2"}, "cannot take kernel='2': Input should be 1 or 3"),
        ({"model.backbone.widths": [1, "wide"]}, "cannot take widths"),
        ({"model.backbone.drop_path": 0.1}, "'patches' takes no drop_path"),
        ({"criterion.giou_wieght": 1}, "no option 'giou_wieght'. Did you mean giou_weight"),
        ({"criterion.matcher.l1_cots": 1}, "no option 'l1_cots'. Did you mean l1_cost"),
        ({"plugins": ["absent.py"]}, "no plugin absent.py at .+absent.py"),
        ({"plugins": ["absent.module"]}, "no plugin absent.module in .+ or among the installed"),
        ({"plugins": ["./absent"]}, "no plugin ./absent"),
    ],
)
def test_wrong_names_and_options_are_explained(custom, overrides, message):
    with pytest.raises(vision.UserError, match=message):
        vision.create_model(custom, ["cat"], overrides)


def test_wrong_parts_are_explained(plugin, monkeypatch):
    registry.import_plugins([plugin])
    monkeypatch.setitem(registry._PARTS, "neck", dict(registry._PARTS["neck"]))  # later ranks must not look for Bare

    @vision.register("neck", "bare")
    class Bare(torch.nn.Module):
        pass

    with pytest.raises(vision.UserError, match=r"must take \(channels, width\)"):
        vision.load_config({"model.neck.name": "bare"})
    with pytest.raises(vision.UserError, match="Cells needs dropout"):
        vision.load_config({"model.head.name": "cells"})
    with pytest.raises(vision.UserError, match="'loss' is not a kind of part"):
        vision.register("loss", "mine")

    vision.register("neck", "bare")(Bare)  # as when a notebook's cell runs again
    namesake = type("Bare", (), {"__module__": "elsewhere", "__qualname__": Bare.__qualname__})
    with pytest.raises(vision.UserError, match="and elsewhere register a neck 'bare'"):
        vision.register("neck", "bare")(namesake)


def test_a_neck_is_tried_without_a_trace(plugin, monkeypatch):
    registry.import_plugins([plugin])
    for kind in ("neck", "head"):
        monkeypatch.setitem(registry._PARTS, kind, dict(registry._PARTS[kind]))

    @vision.register("neck", "noisy")
    class Noisy(torch.nn.Module):
        def __init__(self, channels, width, surplus: int = 0):
            super().__init__()
            self.width, self.calls, self.random_state = width + surplus, 0, torch.get_rng_state()

        def forward(self, maps):
            self.calls += 1
            return [torch.rand(1, self.width, 2, 2) for _ in range(5)]

    @vision.register("head", "witness")
    class Witness(torch.nn.Module):
        def __init__(self, classes, levels, width):
            super().__init__()
            self.levels, self.random_state = levels, torch.get_rng_state()

    config = {"model.backbone.name": "patches", "model.neck.name": "noisy", "model.head.name": "witness"}
    detector = vision.create_model(config, ["cat"]).detector
    assert (detector.head.levels, detector.neck.calls) == (5, 0)
    assert detector.head.random_state.equal(detector.neck.random_state)
    with pytest.raises(vision.UserError, match=r"neck 'noisy' returns maps of the shapes \[1, 17, 2, 2\].* is 16"):
        vision.create_model(config, ["cat"], {"model.head.width": 16, "model.neck.surplus": 1})


def test_a_plugin_is_found_beside_its_config(tmp_path):
    (tmp_path / "neighbour_plugin.py").write_text("")
    (tmp_path / "mine.yaml").write_text("plugins: [neighbour_plugin.py]")
    assert vision.load_config(tmp_path / "mine.yaml").plugins == [str(tmp_path / "neighbour_plugin.py")]
    assert "neighbour_plugin" in sys.modules


def test_a_config_object_keeps_its_head():
    assert vision.load_config(Config(model=ModelConfig(head=ClassicHeadConfig()))).model.head.name == "classic"


@pytest.mark.parametrize(("callbacks", "message"), [(print, "must be a list"), (["wandb"], "'wandb' cannot be called")])
def test_wrong_callbacks_are_refused(custom, callbacks, message, tmp_path):
    with pytest.raises(vision.UserError, match=message):
        vision.train(custom, out=tmp_path / "run", callbacks=callbacks)
    assert not (tmp_path / "run").exists()
