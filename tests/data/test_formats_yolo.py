import pytest

from vision.structures import Category

CAT, DOG = ("cat", 10, 5, 30, 20), ("dog", 50, 10, 20, 30)
NAMES = "names: [cat, dog]\n"


@pytest.fixture
def pets(files):
    files.dataset("YOLO", {"train": {"a": [CAT]}, "val": {"a": [DOG]}})
    return files


@pytest.mark.parametrize(
    "settings",
    [
        "train: ../images/train\nval: ../images/val\ntest: ../images/test\nnc: 2\n" + NAMES,
        "train: /Users/me/pets/images/train\nvalid: C:\\pets\\images\\val\n" + NAMES,
        "path: ../datasets/pets\ntrain: [images/train]\nval: images/val\ntest:\nnames: {1: dog, 0: cat}",
        "\ufefftrain: lists/one.txt\r\nval: lists/two.txt\r\n" + NAMES,
        NAMES,
    ],
)
def test_settings(pets, settings):
    pets.text("data.yaml", settings)
    pets.text("lists/one.txt", "./images/train/a.jpg\n")
    pets.text("lists/two.txt", "/content/images/val/a.jpg\n")
    expected = {"train": {"images/train/a.jpg": [CAT]}, "val": {"images/val/a.jpg": [DOG]}}
    assert pets.boxes() == pets.boxes("data.yaml") == expected
    assert pets.open().categories == [Category(0, "cat"), Category(1, "dog")]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("train: images/train\nval: images/vaal\n" + NAMES, "'images/vaal' does not exist"),
        ("train: /elsewhere/train/images\n" + NAMES, "does not exist"),
        ("train: {a: b}\n" + NAMES, "'train' is not a path"),
        ("nc: 3\n" + NAMES, "'nc' is 3, but 2 classes"),
        ("names: cat dog", "'names' is not a list"),
        ("names: [cat", "line 1"),
    ],
)
def test_faulty_settings(pets, settings, cause):
    pets.text("data.yaml", settings)
    assert cause in pets.refusal() and "data.yaml" in pets.refusal()


def test_names_stay_text(pets):
    pets.text("data.yaml", "names: [no, 010]")
    assert [category.name for category in pets.open().categories] == ["no", "010"]


def test_settings_apart_from_the_data(pets):
    pets.text("config/pets.yaml", "path: ..\ntrain: images/train\n" + NAMES)
    assert pets.boxes("config/pets.yaml") == {"train": {"images/train/a.jpg": [CAT]}}
    pets.yolo("labels/train/gone.txt", [CAT])
    assert "gone.txt" in pets.notes("config/pets.yaml")


def test_a_parent_path_with_two_meanings(files):
    files.images("train/images/a.jpg", "export/train/images/a.jpg")
    files.text("export/data.yaml", "train: ../train/images\n" + NAMES)
    assert "could be train/images or export/train/images" in files.refusal("export")


def test_darknet(files):
    files.images("obj/a.jpg", "obj/b.jpg")
    files.yolo("obj/a.txt", [CAT])
    files.yolo("obj/b.txt", [DOG])
    files.text("obj.names", "cat\r\ndog\r\n\r\n")
    files.text("train.txt", "data/obj/a.jpg")
    files.text("valid.txt", "data/obj/b.jpg")
    assert files.boxes() == {"train": {"obj/a.jpg": [CAT]}, "val": {"obj/b.jpg": [DOG]}}


def test_labels_beside_images_without_names(files):
    files.images("test1.jpg", "test2.jpg")
    files.yolo("test1.txt", [DOG])
    files.text("README.txt", "2 photos of dogs")
    assert files.boxes() == {"all": {"test1.jpg": [("1", *DOG[1:])], "test2.jpg": []}}
    assert "numbers serve as names" in files.notes() and "no label file: 1 (test2.jpg)" in files.notes()


def test_thermal_twins_are_not_images_of_their_own(files):
    files.images("visible/train/a.jpg", "infrared/train/a.jpg")
    files.yolo("labels/train/a.txt", [CAT])
    files.text("classes.txt", "cat")
    assert files.boxes("labels") == files.boxes() == {"train": {"visible/train/a.jpg": [CAT]}}


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ("", "\ufeff0.0\t.25 3e-1  0.3 0.4 \r\n\r\n"),
        ("", "0 0.1 0.1 0.4 0.2 0.2 0.5"),
        ("", "0 0.2 0.1 0.4 0.2 0.3 0.5 0.1 0.4"),
        ("kpt_shape: [2, 3]\n", "0 0.25 0.3 0.3 0.4 0.2 0.2 2 0.3 0.3 1"),
    ],
)
def test_lines_that_give_a_box(pets, settings, line):
    pets.text("data.yaml", settings + NAMES)
    pets.text("labels/train/a.txt", line)
    assert pets.boxes()["train"] == {"images/train/a.jpg": [CAT]}
    assert ("Polygons or rotated boxes" in pets.notes()) == (len(line.split()) in (7, 9))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2 has no name"),
        ("-1 0.5 0.5 0.1 0.1", "not a class index"),
        ("cat 0.5 0.5 0.1 0.1", "'cat' is not a finite number"),
        ("0 25 15 30 20", "perhaps pixels"),
        ("0 nan 0.5 0.1 0.1", "'nan' is not a finite number"),
        ("0 0,5 0,5 0,1 0,1", "'0,5' is not a finite number"),
        ("0 0.5 0.5 0.1", "4 numbers"),
        ("0 0.5 0.5 0.1 0.1 0.9", "6 numbers"),
        ("0 0.25 0.3 0.3 0.4 0.2 0.2 2 0.3 0.3 1", "keypoints"),
    ],
)
def test_faulty_lines(pets, line, cause):
    pets.text("labels/val/a.txt", f"0 0.5 0.5 0.1 0.1\n\n{line}\n")
    assert pets.refusal().startswith("labels/val/a.txt, line 3: ") and cause in pets.refusal()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("images/train/a.txt", "", "could be in images/train or labels/train"),
        ("images/train/a.png", "", "could label images/train/a.jpg or images/train/a.png"),
        ("dataset.yaml", NAMES, "data.yaml, dataset.yaml could each"),
    ],
)
def test_two_readings(pets, name, content, cause):
    pets.text(name, content)
    assert cause in pets.refusal()


def test_labels_that_are_not_found_are_no_backgrounds(pets):
    (pets.root / "labels/val/a.txt").rename(pets.root / "labels/val/a.jpg.txt")
    assert "match no image: labels/val/a.jpg.txt" in pets.refusal()
    (pets.root / "labels/val/a.jpg.txt").unlink()
    assert "the 'val' split has no image with a label file" in pets.refusal()


def test_unclear_name_lists(pets):
    (pets.root / "data.yaml").unlink()
    pets.text("labels/train/classes.txt", "cat\n\ndog")
    assert "classes.txt, line 2 is blank" in pets.refusal()
    pets.text("labels/val/classes.txt", "dog\ncat")
    assert "name the classes differently" in pets.refusal()
