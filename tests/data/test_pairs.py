import cv2
import numpy as np
import pytest
from PIL import Image

from vision.data.images import read_image
from vision.data.loader import TrainingBatches
from vision.structures import Cameras

CAT = ("cat", 10, 5, 30, 20)
BOTH = Cameras("both", "thermal")


def inputs(files, cameras=BOTH):
    return {
        name: [[file.relative_to(files.root).as_posix() for file in split.files(index)] for index in range(len(split))]
        for name, split in files.open(cameras=cameras).splits.items()
    }


def label(files, format, stem="a", size=(100, 50)):
    if format == "COCO":
        files.coco("labels.json", {f"{stem}.jpg": [CAT]}, size=size)
    elif format == "Pascal VOC":
        files.voc(f"Annotation/{stem}.xml", [CAT], size)
    else:
        files.yolo(f"labels/{stem}.txt", [CAT], size=size), files.text("classes.txt", "cat")


@pytest.mark.parametrize(
    ("visible", "thermal"), [("visible", "thermal"), ("RGB", "Infrared"), ("Vis", "Ir"), ("vi", "LWIR")]
)
def test_sibling_folders_over_any_format(files, format, visible, thermal):
    pair = [f"{visible}/a.jpg", f"{thermal}/a.png"]
    files.images(*pair), label(files, format)
    assert inputs(files) == {"all": [pair]} and files.boxes(cameras=BOTH) == {"all": {pair[1]: [CAT]}}
    assert inputs(files, Cameras()) == {"all": [pair[:1]]} and inputs(files, Cameras("thermal")) == {"all": [pair[1:]]}


@pytest.mark.parametrize(
    ("rule", "pair"),
    [(("images", "heat"), ["images/a.jpg", "heat/a.jpg"]), (("", "_t"), ["images/a.jpg", "images/a_T.tif"])],
)
def test_a_pairing_rule(files, format, rule, pair):
    files.images(*pair), label(files, format)
    assert "set data.pairing" in files.refusal(cameras=BOTH)
    assert inputs(files, Cameras("both", "thermal", rule)) == {"all": [pair]}


def test_cameras_of_different_resolution(files, format):
    files.images("visible/a.jpg", size=(400, 150)), files.images("thermal/a.png"), label(files, format)
    sample = TrainingBatches(files.open(cameras=BOTH).splits["all"], None, 0, cameras=BOTH).read(0)
    assert sample.pixels.shape == (150, 400, 4) and sample.boxes.round(3).tolist() == [[40, 15, 160, 75]]
    if format != "YOLO":
        assert "Set model.frame" in files.refusal(cameras=Cameras("both", "visible"))


def test_images_without_a_partner_are_all_listed(files):
    files.images("rgb/a.jpg", "rgb/b.jpg", "rgb/c.jpg", "rgb/d.jpg", "ir/a.jpg", "ir/d.png", "ir/d.tif")
    files.coco("labels.json", {f"{stem}.jpg": [CAT] for stem in "abcd"})
    message = files.refusal(cameras=BOTH)
    assert all(f"rgb/{stem}.jpg has no thermal partner" in message for stem in "bc") and "d.jpg has several" in message
    assert len(inputs(files, Cameras())["all"]) == 4


def test_the_labels_of_the_named_camera_count(files):
    for camera, box in (("visible", CAT), ("thermal", ("dog", 1, 2, 3, 4))):
        files.images(f"{camera}/images/a.jpg"), files.yolo(f"{camera}/labels/a.txt", [box])
    files.text("classes.txt", "cat\ndog")
    assert files.boxes(cameras=BOTH) == {"all": {"thermal/images/a.jpg": [("dog", 1, 2, 3, 4)]}}
    assert files.boxes() == {"all": {"visible/images/a.jpg": [CAT]}}


def test_llvip(files):
    for split, stem in (("train", "010001"), ("test", "190001")):
        files.images(f"visible/{split}/{stem}.jpg", f"infrared/{split}/{stem}.jpg")
        files.voc(f"Annotations/{stem}.xml", [CAT], filename=f"{stem}.jpg")
    assert inputs(files) == {
        "train": [["visible/train/010001.jpg", "infrared/train/010001.jpg"]],
        "test": [["visible/test/190001.jpg", "infrared/test/190001.jpg"]],
    }


@pytest.mark.parametrize("listed", [True, False])
def test_flir_aligned(files, listed):
    pairs = [[f"JPEGImages/FLIR_0000{n}_RGB.jpg", f"JPEGImages/FLIR_0000{n}_PreviewData.jpeg"] for n in (1, 2)]
    for n, split in ((1, "train"), (2, "validation")):
        files.images(*pairs[n - 1], f"AnnotatedImages/FLIR_0000{n}_PreviewData.jpeg")
        files.voc(f"Annotations/FLIR_0000{n}_PreviewData.xml", [CAT])
        if listed:
            files.text(f"align_{split}.txt", f"FLIR_0000{n}_PreviewData\n")
    assert inputs(files) == ({"train": pairs[:1], "val": pairs[1:]} if listed else {"all": pairs})
    assert next(iter(inputs(files, Cameras()).values()))[0] == pairs[0][:1]


@pytest.mark.parametrize("pattern", ["annotations/set{}/V000/I00019.txt", "labels/set{}_V000_I00019.txt"])
def test_kaist(files, pattern):
    for number in ("00", "06", "09"):
        files.images(
            *(f"images/set{number}/V000/{camera}/I000{n}.jpg" for camera in ("visible", "lwir") for n in (18, 19))
        )
        lines = ["person 10 5 30 20 0 0 0 0 0 0 0", "people 1 1 5 5 0 0 0 0 0 0 0", "person 2 2 5 5 2 0 0 0 0 1 0"]
        files.text(pattern.format(number), "\r\n".join(["% bbGt version=3", *lines]))
    assert inputs(files)["train"] == [[f"images/set00/V000/{camera}/I00019.jpg" for camera in ("visible", "lwir")]]
    test = files.open(cameras=BOTH).splits["test"]
    assert test.times.tolist() == ["day", "night"] and test.boxes[0].tolist() == [10, 5, 40, 25]
    assert test.ignored[:3].tolist() == [False, True, True] and test.occluded[:3].tolist() == [False, False, True]
    files.text(pattern.format("00"), "% bbGt version=3\nperson 10 5 x")
    assert "I00019.txt, line 2" in files.refusal()


@pytest.mark.parametrize(
    ("name", "dtype", "depth"),
    [
        ("a.png", "u2", 1),
        ("a.png", "u2", 3),
        ("a.tif", "u2", 3),
        ("a.tif", "i2", 1),
        ("a.tif", "f4", 1),
        ("a.tif", "f8", 1),
    ],
)
def test_deep_thermal_images_keep_their_contrast_despite_faulty_pixels(tmp_path, name, dtype, depth):
    ramp = np.tile(np.arange(256), (20, 1))
    values = (7000 + ramp).astype(dtype)
    values[5, 100], values[12, 30] = 30000, 0
    cv2.imwrite(str(tmp_path / name), values[..., None].repeat(depth, 2))
    pixels = read_image(tmp_path / name, grey=True)[..., 0]
    assert (pixels != ramp).sum() == 2 and (pixels[5, 100], pixels[12, 30]) == (255, 0)
    assert read_image(tmp_path / name, (7000, 7510))[0, 200].tolist() == [100] * 3
    assert np.array_equal(read_image(Image.fromarray(values.astype("f4")), grey=True)[..., 0], pixels)


def test_a_dataset_beside_this_one_is_not_its_colour_camera(files):
    for folder in ("thermal", "rgb"):
        files.images(f"{folder}/images/a.jpg"), files.yolo(f"{folder}/labels/a.txt", [CAT])
    assert files.open("thermal").splits["all"].files(0) == [files.root / "thermal/images/a.jpg"]


def test_an_empty_label_file_is_not_filled_from_the_other_camera(files):
    for camera, boxes in (("visible", []), ("thermal", [CAT])):
        files.images(f"{camera}/images/a.jpg"), files.yolo(f"{camera}/labels/a.txt", boxes)
    assert files.boxes() == {"all": {"visible/images/a.jpg": []}}


@pytest.mark.parametrize(
    ("images", "labels"), [("images/{}/train", "labels/visible/train"), ("images/train/{}", "labels/train")]
)
def test_yolo_pairs_under_images(files, images, labels):
    pair = [f"{images.format(camera)}/a.jpg" for camera in ("visible", "infrared")]
    files.images(*pair), files.yolo(f"{labels}/a.txt", [CAT]), files.text("classes.txt", "cat")
    assert inputs(files) == {"train": [pair]} and files.boxes(cameras=BOTH) == {"train": {pair[1]: [CAT]}}
