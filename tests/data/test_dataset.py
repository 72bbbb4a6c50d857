import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from vision.errors import UserError
from vision.structures import Layout
from vision.utils.folders import keep_earlier

CAT, DOG = ("cat", 10, 5, 30, 20), ("dog", 50, 10, 20, 30)

quick = settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def by_stem(boxes):
    return {name: {path.split("/")[-1][:-4]: found for path, found in split.items()} for name, split in boxes.items()}


def image(files, stem):
    return next(files.root.rglob(f"{stem}.jpg"))


@quick
@given(data=st.data())
def test_round_trip(files, format, data):
    width, height = data.draw(st.tuples(st.integers(2, 90), st.integers(2, 90)))
    classes = data.draw(st.lists(st.sampled_from(["no", "010", "red fox", "Äpfel", "猫"]), min_size=1, unique=True))

    def span(limit):
        return st.sets(st.integers(0, limit // 2 * 2), min_size=2, max_size=2).map(sorted)

    box = st.builds(
        lambda name, x, y: (name, x[0], y[0], x[1] - x[0], y[1] - y[0]),
        st.sampled_from(classes),
        span(width),
        span(height),
    )
    images = st.lists(st.lists(box, max_size=3, unique=True), min_size=1, max_size=3)
    splits = {
        name: {f"{name[0]} {index}.é": boxes for index, boxes in enumerate(data.draw(images))}
        for name in ("train", "val")
    }
    files = files.fresh()
    files.dataset(format, splits, classes, (width, height))
    assert by_stem(files.boxes()) == splits
    assert files.open().format == format
    assert "clipped" not in files.notes()


@quick
@given(data=st.data())
def test_damaged_labels_give_a_result_or_a_refusal(files, format, data):
    files = files.fresh()
    files.dataset(format, {"train": {"a": [CAT, DOG]}, "val": {"b": [DOG]}})
    path = data.draw(st.sampled_from(sorted(p for p in files.root.rglob("*.*") if p.suffix != ".jpg")))
    content = path.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    patch = data.draw(st.sampled_from([b"", b"\0", b"\xff", b"-", b"e999", b"null", b"[]", b"\n", b"9" * 400]))
    path.write_bytes(content[:start] + patch + content[start + data.draw(st.integers(0, 4)) :])
    try:
        dataset = files.open()
    except UserError:
        return
    assert all((split.boxes[:, 2:] > split.boxes[:, :2]).all() for split in dataset.splits.values())


def test_boxes_are_repaired_and_counted(files, format):
    boxes = [("cat", 90, -5, 20, 20), ("cat", 5, 60, 9, 9), ("dog", 110, 5, 9, 9), DOG]
    files.dataset(format, {"train": {"a": [], "b": boxes, "c": [CAT], "d": []}})
    assert by_stem(files.boxes()) == {"train": {"a": [], "b": [("cat", 90, 0, 10, 15), DOG], "c": [CAT], "d": []}}
    assert files.open().splits["train"].areas.round().tolist() == [150, 600, 600]
    assert files.open().notes == [
        "Boxes in 'train' clipped to the image's edge: 1 (b.jpg).",
        "Empty boxes dropped from 'train': 2 (b.jpg).",
    ]


def test_bad_images_are_listed_together(files, format):
    files.dataset(
        format, {"train": {stem: [CAT] for stem in ("fine", "cut", "gone")}, "val": {"void": [], "lost": [CAT]}}
    )
    if format == "YOLO":  # only a list says that an image should be there
        files.text("data.yaml", "names: [cat]")
        files.text("train.txt", "images/train/fine.jpg\nimages/train/cut.jpg\nimages/train/gone.jpg")
        files.text("val.txt", "images/val/void.jpg\nimages/val/lost.jpg")
    Image.effect_noise((100, 50), 64).save(cut := image(files, "cut"))
    cut.write_bytes(cut.read_bytes()[:-500])
    image(files, "void").write_bytes(b"")
    image(files, "gone").unlink()
    image(files, "lost").unlink()
    message = files.refusal()
    assert all(stem in message for stem in ("cut.jpg", "void.jpg", "gone.", "lost.")) and "fine" not in message


@pytest.mark.parametrize("format", ["COCO", "Pascal VOC"])
def test_sizes_are_those_of_the_upright_image(files, format):
    files.dataset(format, {"train": {"upright": [CAT], "turned": [CAT], "scaled": [CAT]}})
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (50, 100)).save(image(files, "upright"), exif=exif)
    Image.new("RGB", (100, 50)).save(image(files, "turned"), exif=exif)
    Image.new("RGB", (200, 100)).save(image(files, "scaled"))
    message = files.refusal()
    assert message.startswith("2 of 3 images") and "upright.jpg" not in message
    assert "turned.jpg is 50x100" in message and "EXIF" in message and "scaled.jpg is 200x100" in message


def test_only_wanted_splits_are_decoded(files, format):
    files.dataset(format, {"train": {"a": [CAT]}, "val": {"b": [CAT]}})
    image(files, "a").write_bytes(b"")
    assert list(files.open(splits=["valid", "test"]).splits) == ["val"]
    assert "has no test split. Choose from: train, val." in files.refusal(splits=["test"])


def test_validation_images_leave_training(files):
    files.images("a.jpg", "b.jpg")
    (files.root / "link.jpg").symlink_to("b.jpg")
    files.coco("train.json", {"a.jpg": [CAT], "b.jpg": [CAT]})
    files.coco("val.json", {"link.jpg": [CAT]})
    assert files.boxes(splits=["train"]) == {"train": {"a.jpg": [CAT]}}
    assert "in 'val' too: 1 (b.jpg)" in files.notes()


def test_equal_splits_are_unsplit(files, format):
    files.dataset(format, {"train": {"a": [CAT], "b": []}})
    if format == "COCO":
        files.coco("annotations/instances_val2017.json", {"b.jpg": [], "a.jpg": [CAT]})
    elif format == "Pascal VOC":
        files.text("ImageSets/Main/val.txt", "b\na")
    else:
        files.text("data.yaml", "train: images/train\nval: images/train\nnames: [cat]")
    assert by_stem(files.boxes()) == by_stem(files.boxes(splits=["train"])) == {"all": {"a": [CAT], "b": []}}


def test_two_formats_in_one_folder(files):
    files.images("a.jpg")
    files.coco("labels.json", {"a.jpg": [CAT]})
    files.voc("a.xml", [DOG])
    assert "COCO (labels.json) or as Pascal VOC (a.xml)" in files.refusal()
    assert files.boxes("labels.json") == {"all": {"a.jpg": [CAT]}}
    assert files.boxes("a.xml") == {"all": {"a.jpg": [DOG]}}


def test_wrong_paths(files):
    files.images("photos/a.jpg")
    assert "does not exist. Did you mean photos?" in files.refusal("fotos")
    assert "No labels were found in photos" in files.refusal("photos")
    assert "not a label file" in files.refusal("photos/a.jpg")


def test_stray_files_are_passed_over_and_nothing_is_written(files, format):
    files.dataset(format, {"train": {"a": [CAT]}})
    for name in ("README.txt", "notes.json", "args.yaml", "__MACOSX/a.xml", "labels/train/._a.txt"):
        files.text(name, "{}")
    files.text("meta.xml", "<meta/>")
    (files.root / "loop").symlink_to(".")
    before = {path: path.lstat().st_mtime_ns for path in files.root.rglob("*")}
    assert by_stem(files.boxes()) == {"train": {"a": [CAT]}}
    assert {path: path.lstat().st_mtime_ns for path in files.root.rglob("*")} == before


def test_needs_no_torch():
    code = "import sys, vision.data.dataset; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_names_that_look_alike_are_one_class(files, format):
    names = ["caf\u00e9 cup", "cafe\u0301  cup", "caf\u00e9\u00a0cup"]
    files.dataset(format, {"train": {"a": [(name, x, 2, 3, 4) for x, name in enumerate(names)]}}, names)
    if format == "YOLO":
        files.text("data.yaml", f"names: [{', '.join(names)}]")
    assert [category.name for category in files.open().categories] == names[:1]


def test_files_that_a_command_moved_aside_are_not_data(files):
    files.images("a.jpg")
    files.coco("labels.json", {"a.jpg": [CAT]})
    keep_earlier(files.root, ["a.jpg", "labels.json"])
    files.images("a.jpg")
    files.coco("labels.json", {"a.jpg": [DOG]})
    assert files.boxes() == {"all": {"a.jpg": [DOG]}}
    assert files.boxes("earlier/1") == {"all": {"earlier/1/a.jpg": [CAT]}}


def test_a_format_without_a_reader_is_refused(files):
    assert "'kitti', which is not read. Choose from: coco, voc" in files.refusal(layout=Layout("kitti"))
