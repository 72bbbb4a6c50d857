import json
import subprocess
import sys

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import vision


@pytest.fixture
def score(tmp_path):
    """Scores rows against `boxes`, a list of (image id, class id, box), with no image on disk."""

    def run(boxes, rows, **options):
        labels = {
            "images": [{"id": key, "file_name": f"x/{key}.jpg"} for key in dict.fromkeys(box[0] for box in boxes)],
            "categories": [{"id": key, "name": f"class {key}"} for key in {box[1] for box in boxes}],
            "annotations": [{"id": 0, "image_id": image, "category_id": key, "bbox": box} for image, key, box in boxes],
        }
        (tmp_path / "labels.json").write_text(json.dumps(labels))
        (tmp_path / "results.json").write_text(rows if isinstance(rows, str) else json.dumps(rows))
        return vision.evaluate_results(tmp_path / "results.json", tmp_path / "labels.json", **options)

    return run


def fed_back(boxes):
    return [{"image_id": image, "category_id": key, "bbox": box, "score": 0.5} for image, key, box in boxes]


BOXES = [(0, 0, [1, 2, 30, 40]), (0, 56, [-5, 2, 30, 40]), ("scene-7", 56, [9, 9, 9, 9])]


@pytest.mark.parametrize("engine", ["hotcoco", "pycocotools"])
def test_truth_scores_one_whatever_its_ids_and_nothing_and_nan_score_zero(score, engine, tmp_path):
    assert score(BOXES, fed_back(BOXES), engine=engine, out=tmp_path / "a")["AP"] == pytest.approx(1)
    assert score(BOXES, [], engine=engine, out=tmp_path / "b")["AP"] == 0
    assert score(BOXES, [row | {"bbox": [float("nan")] * 4} for row in fed_back(BOXES)], engine=engine)["AP"] == 0


@pytest.mark.parametrize("engine", ["hotcoco", "pycocotools"])
def test_any_cap(score, engine):
    boxes = [(1, 1, [10 * index, 0, 8, 8]) for index in range(150)]
    capped = {cap: score(boxes, fed_back(boxes), max_detections=cap, engine=engine) for cap in (5, 100, 300)}
    assert [one["AP"] for one in capped.values()] == pytest.approx([4 / 101, 67 / 101, 1])
    assert (capped[300]["AR100"], capped[300]["AR300"], capped[5]["AR10"]) == pytest.approx((2 / 3, 1, 1 / 30))


def test_loosely_written_results(score):
    by_name = [
        {"file_name": f"D:\\x\\{image}.jpg", "category_id": str(key), "bbox": list(map(str, box)), "score": "1"}
        for image, key, box in BOXES
    ]
    assert score(BOXES, "\ufeff" + json.dumps({"annotations": by_name}))["AP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 41}, "images that the labels lack: 41"),
        ({"category_id": 1}, r"category ids \(it has 0, 56\) that the labels lack: 1"),
        ({"bbox": [1, 2, 3]}, "not a list of COCO results"),
        ({"score": None}, None),
        ({"image_id": [1]}, "not a list of COCO results"),
    ],
)
def test_what_is_wrong_with_results_is_named(score, change, message, capsys):
    rows = [*fed_back(BOXES), fed_back(BOXES)[0] | change]
    if message:
        with pytest.raises(vision.UserError, match=f"results.json.*{message}"):
            score(BOXES, rows)
    else:
        assert score(BOXES, rows)["AP"] == pytest.approx(1) and "1 detections were left out" in capsys.readouterr().out


def test_scoring_results_imports_no_torch(score, tmp_path):
    score(BOXES, fed_back(BOXES))
    script = "import sys, vision.cli\ntry: vision.cli.main()\nfinally: assert 'torch' not in sys.modules"
    words = ["evaluate", "--results", "results.json", "--data", "labels.json"]
    done = subprocess.run([sys.executable, "-c", script, *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "AP 1.000" in done.stdout and (tmp_path / "runs/evaluate/report.html").exists()


def test_an_unlabelled_split_gets_results_with_its_own_ids(cli, trained, blocks, tmp_path):
    content = json.loads((blocks / "val/_annotations.coco.json").read_text())
    del content["annotations"]
    (tmp_path / "coco/annotations").mkdir(parents=True)
    (tmp_path / "coco/annotations/image_info_test-dev2017.json").write_text(json.dumps(content))
    (tmp_path / "coco/test2017").symlink_to(blocks / "val")
    code, printed = cli("evaluate", trained.best, "--data", "coco/annotations/image_info_test-dev2017.json")
    rows = json.loads((tmp_path / "runs/evaluate/results.json").read_text())
    assert code == 0 and "no scores" in printed and {row["image_id"] for row in rows} == set(range(100, 116))
    assert vision.evaluate_results("runs/evaluate/results.json", blocks)["AP"] == pytest.approx(
        trained.metrics["AP"], abs=0.03
    )


@pytest.mark.parametrize(
    ("labels", "results"),
    [
        ("coco_eval/instances_val2014_100.json", "coco_eval/instances_val2014_fakebbox100_results.json"),
        ("coco_mini/annotations/instances_val2017.json", "coco_mini/detr_r50_val2017_results.json"),
    ],
)
def test_public_results_score_as_in_pycocotools(shared_data, labels, results):
    truth = COCO(shared_data / labels)
    truth.dataset.setdefault("info", {})
    oracle = COCOeval(truth, truth.loadRes(str(shared_data / results)), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    *numbers, _ = vision.evaluate_results(shared_data / results, shared_data / labels).values()
    assert numbers == pytest.approx(oracle.stats, abs=1e-9)


@pytest.mark.parametrize(
    ("detector", "published"),
    [("MLPD", (7.58, 7.95, 6.95)), ("MBNet", (8.13, 8.28, 7.86)), ("GAFF", (6.48, 8.35, 3.46))],
)
def test_published_kaist_miss_rates(shared_data, detector, published):
    folder = shared_data / "kaist_eval"
    metrics = vision.evaluate_results(
        folder / f"{detector}_result.txt", folder / "KAIST_annotation.json", protocol="kaist"
    )
    assert [100 * metrics[name] for name in ("MR", "MR_day", "MR_night")] == pytest.approx(published, abs=0.006)


def test_the_miss_rate_by_hand(tmp_path):
    tall, short = [10, 10, 30, 60], [100, 10, 30, 54]
    labels = {
        "images": [{"id": n, "im_name": f"set06/V000/I{n:05}", "width": 640, "height": 512} for n in range(10)],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": box} for n in range(4) for box in (tall, short)],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    # A hit, one in an ignored box, a false alarm (0.1 for each image), and two more hits.
    (tmp_path / "found.txt").write_text(
        "1,10,10,30,60,.9\r\n1,105,15,9,9,.8\r\n9 10 10 30 60 .7\n2,10,10,30,60,.6\n3,10,10,30,60,.5\n"
    )
    metrics = vision.evaluate_results(tmp_path / "found.txt", tmp_path / "labels.json", protocol="kaist")
    assert (
        metrics["MR"] == metrics["MR_day"] == pytest.approx((0.75**4 * 0.25**5) ** (1 / 9))
        and metrics["MR_night"] is None
    )
