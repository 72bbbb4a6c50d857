import pytest

from vision.structures import Category

CAT, DOG = ("cat", 10, 5, 30, 20), ("dog", 50, 10, 20, 30)


def stems(files):
    return {name: [split.path(i).stem for i in range(len(split))] for name, split in files.open().splits.items()}


def test_ids_follow_the_sorted_names_of_all_splits(files):
    files.dataset("Pascal VOC", {"train": {"a": [DOG, CAT]}, "val": {"b": [DOG]}})
    for splits in (None, ["val"]):
        assert files.open(splits=splits).categories == [Category(1, "cat"), Category(2, "dog")]
    assert files.boxes("Annotations") == files.boxes("Annotations/a.xml") == files.boxes()


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"train": "a", "val": "b", "trainval": "a b", "test": "c"}, {"train": ["a"], "val": ["b"], "test": ["c"]}),
        ({"trainval": "a b c", "val": "b"}, {"train": ["a", "c"], "val": ["b"]}),
        ({"trainval": "a b", "test": "c"}, {"train": ["a", "b"], "test": ["c"]}),
        ({"train": "a.jpg a.jpg b", "val": "", "train_val": "c", "cat_test": "c"}, {"train": ["a", "b"]}),
        ({"default": "a b c"}, {"all": ["a", "b", "c"]}),
    ],
)
def test_split_lists(files, lists, expected):
    for stem in "abc":
        files.images(f"VOC2012/JPEGImages/{stem}.jpg", f"VOC2012/SegmentationClass/{stem}.png")
        files.voc(f"VOC2012/Annotations/{stem}.xml", [CAT])
    for name, members in lists.items():
        files.text(f"VOC2012/ImageSets/Main/{name}.txt", "\ufeff" + members.replace(" ", "\r\n"))
    files.text("VOC2012/ImageSets/Segmentation/val.txt", "a")
    assert stems(files) == expected
    assert all(split.path(0).suffix == ".jpg" for split in files.open().splits.values())


@pytest.mark.parametrize("labels", ["train/a.xml valid/b.xml", "annotations/a.xml annotations/b.xml"])
def test_splits_by_folder(files, labels):
    files.images("train/a.jpg", "train/bare.jpg", "valid/b.jpg")
    for name in labels.split():
        files.voc(name, [CAT])
    assert stems(files) == {"train": ["a", "bare"], "val": ["b"]}
    assert "no XML file: 1 (bare.jpg)" in files.notes()


def test_files_that_the_lists_and_labels_do_not_share(files):
    files.dataset("Pascal VOC", {"train": {"a": [CAT], "b": [CAT]}})
    files.text("ImageSets/Main/train.txt", "a")
    assert "no split lists them: 1 (b.xml)" in files.notes()
    files.text("ImageSets/Main/train.txt", "a\ngone")
    assert "gone.jpg, in ImageSets/Main/train.txt, is missing" in files.refusal()


def test_own_name_counts_before_filename(files):
    files.images("a.1.png", "b.jpg", "photo.jpg")
    files.voc("a.1.xml", [CAT], size=(0, 0), filename="b.jpg")
    files.voc("b.xml", [DOG], filename="b")
    files.voc("export_7.xml", [CAT, DOG], filename="D:\\work\\photo.jpg")
    assert files.boxes() == {"all": {"a.1.png": [CAT], "b.jpg": [DOG], "photo.jpg": [CAT, DOG]}}


def test_difficult_parts_and_swapped_corners(files):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    files.images("a.jpg", "b.jpg")
    files.voc("a.xml", [CAT], extra=f"<difficult>1</difficult>{part}")
    files.voc("b.xml", [("cat", 40, 25, -30, -20)], extra="<difficult>Unspecified</difficult>")
    assert files.boxes() == {"all": {"a.jpg": [CAT], "b.jpg": [CAT]}}
    assert files.open().splits["all"].ignored.tolist() == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (">10<", ">NaN<", "<object> 1: 'NaN' is not a finite number"),
        (">10<", ">10,5<", "'10,5' is not a finite number"),
        ("bndbox", "robndbox", "<bndbox/xmin> is missing"),
        (">cat<", "><", "<name> is missing"),
        ("</annotation>", "", "is not valid XML"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY x "y">]><annotation>', "declares XML entities"),
    ],
)
def test_faults_are_listed_together(files, old, new, cause):
    files.dataset("Pascal VOC", {"train": {"a": [CAT], "b": [CAT], "c": [CAT]}})
    for path in (files.root / "Annotations/b.xml", files.root / "Annotations/c.xml"):
        path.write_text(path.read_text().replace(old, new))
    first, second = files.refusal().splitlines()
    assert first.startswith("Annotations/b.xml") and second.startswith("Annotations/c.xml") and cause in first


def test_other_xml_is_named(files):
    files.text("annotations.xml", "<annotations><image/></annotations>")
    assert "annotations.xml is not Pascal VOC" in files.refusal()
