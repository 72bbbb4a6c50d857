import json
import math
import re
import runpy
from pathlib import Path

import pytest
import torch
from PIL import Image

import vision

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def data(make_blocks):
    return make_blocks({3: "red", 7: "lime"}, train=4, val=1, sizes=((96, 64), (64, 96)))


def train(cli, tiny, *words):
    code, printed = cli("train", *words, "--out", "run", *(f"{key}={value}" for key, value in tiny.items()))
    assert code == 0, printed


def predicted_names(cli, *words):
    code, printed = cli("predict", *words, "--threshold", 0, "--out", "found")
    assert code == 0, printed
    return {name for name in ("red", "lime") if json.dumps(name) in Path("found/detections.json").read_text()}


def test_gated_fusion(cli, tiny, few_pairs):
    plugin = ["--plugin", EXAMPLES / "gated_fusion.py"]
    train(cli, tiny, "detr_swin_rgbt", "--data", few_pairs, *plugin, "model.fusion.name=gated", "model.fusion.hidden=8")
    assert predicted_names(cli, "run", few_pairs / "val/visible", "--thermal", few_pairs / "val/thermal", *plugin)

    detector = vision.load("run").detector
    assert detector.backbone.fusion.gates[0][0].out_channels == 8
    assert detector.backbone.fusion.gates[0][-1].weight.any()
    seen, blank = ([torch.randn(1, width, 2, 2) for width in detector.backbone.channels] for _ in range(2))
    fused = detector.backbone.fusion(seen, blank, torch.tensor([[1.0, 0.0]]))
    torch.testing.assert_close(fused, seen, rtol=0, atol=1e-4)


def test_wasserstein_loss(cli, tiny, data):
    plugin = ["--plugin", EXAMPLES / "wasserstein_loss.py"]
    only_nwd = ["criterion.name=wasserstein", "criterion.l1_weight=0", "criterion.giou_weight=0"]
    train(cli, tiny, "detr_swin", "--data", data, *plugin, *only_nwd, "criterion.object_size=0.1")
    assert predicted_names(cli, "run", data / "val/val0.png")

    criterion = vision.create_model("run/config.yaml", ["red"]).criterion
    boxes = torch.tensor([[0.53, 0.5, 0.1, 0.18], [0.5, 0.5, 0.1, 0.1]], requires_grad=True)
    losses = criterion.box_loss(boxes, torch.tensor([0.5, 0.5, 0.1, 0.1]).expand(2, 4))
    assert losses.tolist() == pytest.approx([2 * (1 - math.exp(-0.05 / 0.1)), 0])
    assert torch.autograd.grad(losses.sum(), boxes)[0].isfinite().all()


def test_lightning_loop(cli, tiny, make_blocks):
    data = make_blocks({3: "red", 7: "lime"}, train=4, val=2, sizes=((96, 64), (64, 96)), empty=1)
    Path("tiny.yaml").write_text(json.dumps(tiny))
    main = runpy.run_path(str(EXAMPLES / "lightning_loop.py"))["main"]
    main(str(data / "train"), str(data / "train/_annotations.coco.json"), config="tiny.yaml", epochs=1)
    assert predicted_names(cli, "mine.safetensors", data / "val/val1.png")

    trained, fresh = vision.load("mine.safetensors"), vision.create_model("tiny.yaml", ["red", "lime"])
    assert trained.categories == fresh.categories
    after, before = (one.detector.neck.project[0][1].weight for one in (trained, fresh))
    assert 0 < (after - before).abs().max() < 1e-3


def test_the_plugins_in_the_manual(cli, tiny, data, few_pairs, monkeypatch):
    """tests/test_docs.py runs the page's other blocks."""
    page = (EXAMPLES.parent / "docs/extending.md").read_text()
    concat, neck, head = (block for block in re.findall("```python\n(.*?)```", page, re.DOTALL) if "nn.Module" in block)
    Path("concat.py").write_text(concat)
    Path("top_down.py").write_text(neck)
    Path("BCCD").symlink_to(data)
    Path("pairs").symlink_to(few_pairs)
    Image.open("pairs/val/visible/val0.png").save("colour.jpg")
    Image.open("pairs/val/thermal/val0.png").save("heat.png")

    training, prediction, with_neck = re.findall("^viper-detr (.*--plugin.*)", page, re.MULTILINE)
    small = [f"{key}={value}" for key, value in tiny.items() if not key.startswith("model.neck.")]
    for words in (training.split() + small, prediction.split(), with_neck.split() + small):
        code, printed = cli(*words)
        assert code == 0, printed
    Path("mine.yaml").write_text(re.search("```yml\n(.*?)```", page, re.DOTALL)[1])
    assert vision.load_config("mine.yaml").model.fusion == vision.load_config("runs/concat/config.yaml").model.fusion

    small_backbone = {"model.backbone.name": tiny["model.backbone.name"]}
    monkeypatch.setattr("vision.api.load_config", lambda config, _: vision.load_config(config, small_backbone))
    exec(head, {"__name__": "__main__"})
