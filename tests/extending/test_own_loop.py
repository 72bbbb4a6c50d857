import numpy as np
import pytest
import torch
from torchvision.datasets import CocoDetection
from torchvision.ops import box_convert, box_iou
from torchvision.transforms import ToTensor
from torchvision.tv_tensors import BoundingBoxes

import vision

NOTHING = {"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.long)}


def picture(width, height, box=None, label=0, channels=3):
    """Grey, with a block that is bright in the label's channel."""
    image = torch.full((channels, height, width), 0.3)
    if box is None:
        return image, NOTHING
    image[label, box[1] : box[3], box[0] : box[2]] = 1
    return image, {"boxes": torch.tensor([box], dtype=torch.float32), "labels": torch.tensor([label])}


def as_array(image):
    return (255 * image).byte().permute(1, 2, 0).squeeze(-1).numpy()


@pytest.mark.parametrize("cameras", ["visible", "both"])
def test_a_loop_learns_from_mixed_sizes_and_empty_images(tiny, cameras, tmp_path):
    config, channels = ("detr_swin_rgbt", 4) if cameras == "both" else ("detr_swin", 3)
    own = {"model.fusion.name": "add"} if cameras == "both" else {}
    model = vision.create_model(config, ["red", "green"], tiny | own)
    samples = [
        picture(120, 60, [60, 10, 110, 50], 0, channels),
        picture(60, 120, [5, 10, 35, 70], 1, channels),
        picture(120, 60, channels=channels),
    ]
    optimiser = torch.optim.AdamW(model.detector.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, total_iters=30)
    for _ in range(30):
        optimiser.zero_grad()
        sum(model.loss(*zip(*samples, strict=True)).values()).backward()
        torch.nn.utils.clip_grad_norm_(model.detector.parameters(), 1)
        optimiser.step()
        schedule.step()

    model.save(tmp_path / "mine.safetensors")
    loaded = vision.load(tmp_path / "mine.safetensors", precision="fp32")
    for (image, target), name in zip(samples, ["red", "green"], strict=False):
        colour, thermal = as_array(image[:3]), as_array(image[3:]) if channels == 4 else None
        found = loaded.predict(colour, 0, thermal=thermal)
        assert found.names[0] == name
        assert box_iou(torch.tensor(found.boxes[:1]), target["boxes"]) > 0.5
        assert np.allclose(found.scores, model.predict(colour, 0, thermal=thermal).scores, atol=1e-4)


def test_the_loss_is_the_trainers(tiny, make_blocks, tmp_path, no_report):
    data, records = make_blocks({1: "red", 2: "lime"}, train=4, val=1, sizes=((64, 64),), empty=1), []
    unaugmented = {"augment": {"flip": 0, "scale": [1, 1], "crop": 1, "colour": 0, "mosaic": 0}}
    settings = tiny | unaugmented | {"criterion.giou_weight": 3, "train.loggers": []}
    vision.train("detr_swin", data, tmp_path, overrides=settings, callbacks=[records.append])

    images, targets = [], []
    for image, objects in CocoDetection(data / "train", data / "train/_annotations.coco.json", ToTensor()):
        boxes = box_convert(torch.tensor([one["bbox"] for one in objects]).view(-1, 4), "xywh", "xyxy")
        images.append(image)
        targets.append({"boxes": boxes, "labels": torch.tensor([one["category_id"] - 1 for one in objects])})
    losses = vision.create_model("detr_swin", ["red", "lime"], settings).loss(images, targets)
    terms = {key: value for key, value in records[0].items() if key.startswith("loss_")}
    assert {f"loss_{name}": loss.item() for name, loss in losses.items()} == pytest.approx(terms, rel=1e-4)


@pytest.fixture(scope="module")
def model(tiny):
    return vision.create_model("detr_swin", ["red", "green"], tiny)


IMAGE, TARGET = picture(80, 60, [10, 10, 50, 40])


@pytest.mark.parametrize(
    ("image", "changes", "message"),
    [
        (IMAGE.byte(), {}, "float tensor"),
        (IMAGE.permute(1, 2, 0), {}, r"\[3, height, width\]"),
        (IMAGE * 255, {}, "from 0 to 1"),
        (IMAGE * torch.nan, {}, "from 0 to 1"),
        (IMAGE, {"labels": [2]}, "from 0 to 1. There is no background"),
        (IMAGE, {"labels": [0.5]}, "whole numbers"),
        (IMAGE, {"labels": [0, 1]}, r"not \[1, 4\] and \[2\]"),
        (IMAGE, {"iscrowd": [0, 1]}, "'iscrowd' must be"),
        (IMAGE, {"boxes": [[0.1, 0.1, 0.5, 0.5]]}, "in pixels"),
        (IMAGE, {"boxes": [[30, 30, 10, 10]]}, "x1, y1, x2, y2"),
        (IMAGE, {"boxes": [[90, 10, 120, 40]]}, "outside its 80 x 60 pixels"),
        (IMAGE, {"boxes": BoundingBoxes([[5, 5, 20, 20]], format="XYWH", canvas_size=(60, 80))}, "are XYWH"),
    ],
)
def test_bad_input_is_named(model, image, changes, message):
    with pytest.raises(vision.UserError, match=f"Image 1 of the batch: .*{message}"):
        model.loss([IMAGE, image], [TARGET, TARGET | changes])


def test_bad_calls_are_named(model, tmp_path):
    with pytest.raises(vision.UserError, match="2 images and 1 targets"):
        model.loss([IMAGE, IMAGE], [TARGET])
    with pytest.raises(vision.UserError, match="must be a dict with 'boxes' and 'labels'"):
        model.loss([IMAGE], [TARGET["boxes"]])
    with pytest.raises(vision.UserError, match="does not end in"):
        model.save(tmp_path / "model.pt")
    for classes in ("cat", 3, [], ["cat", "cat"], {1: "cat"}):
        with pytest.raises(vision.UserError, match="not a list of different class names"):
            vision.create_model("detr_swin", classes)


def test_images_that_keep_their_aspect_add_up_to_one_batch(tiny):
    model = vision.create_model("detr_swin", ["red"], tiny | {"data.max_size": 96})
    samples = [picture(120, 60, [60, 10, 110, 50]), picture(60, 120, [5, 10, 35, 70])]
    wide, tall = (model.loss([image], [target]) for image, target in samples)
    together = model.loss(*zip(*samples, strict=True))
    torch.testing.assert_close(together, {name: (wide[name] + tall[name]) / 2 for name in wide})


def test_pairs_train_the_alignment(tiny):
    model = vision.create_model("detr_swin_rgbt", ["red"], tiny)
    model.loss([torch.rand(4, 60, 80)], [TARGET])["alignment"].backward()
    assert any(weight.grad.any() for weight in model.detector.backbone.fusion.align.parameters())


def test_a_crowd_is_no_object(model):
    assert model.loss([IMAGE], [TARGET])["box"] > 0
    assert model.loss([IMAGE], [TARGET | {"iscrowd": [1]}])["box"] == 0


def test_creating_a_model_leaves_the_random_state_alone(tiny):
    before = torch.get_rng_state()
    vision.create_model("detr_swin", ["cat"], tiny)
    assert torch.get_rng_state().equal(before)


def losses_with(settings):
    model = vision.create_model("detr_swin", ["red"], settings)
    torch.manual_seed(0)
    return model, model.loss([IMAGE], [TARGET])


def test_denoising_weight_scales_its_term_alone(tiny):
    _, usual = losses_with(tiny | {"model.head.denoising": 4})
    _, tripled = losses_with(tiny | {"model.head.denoising": 4, "criterion.denoising_weight": 3})
    assert usual["denoising"] > 0
    torch.testing.assert_close(tripled, usual | {"denoising": 3 * usual["denoising"]})


@pytest.mark.parametrize("weight", [0.1, 0.7])
def test_no_object_weight_is_that_of_torchs_cross_entropy(tiny, weight):
    classic = {"model.head.name": "classic", "model.head.layers": 1, "criterion.no_object_weight": weight}
    model, _ = losses_with(tiny | classic)
    logits = torch.tensor([1.0, -0.5])  # of every query, so that it does not matter which is matched
    model.detector.head.classify.load_state_dict({"weight": torch.zeros(2, 32), "bias": logits})
    labels = torch.tensor([0] + [1] * 19)
    expected = torch.nn.functional.cross_entropy(logits.expand(20, 2), labels, torch.tensor([1, weight]))
    assert model.loss([IMAGE], [TARGET])["class"].item() == pytest.approx(expected.item())
