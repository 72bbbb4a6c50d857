import json

import pytest

import vision


@pytest.fixture
def score(tmp_path):
    """Scores rows against `boxes`, a list of (image id, class id, box), with no image on disk."""

    def run(boxes, rows, labels_name="labels.json", **options):
        labels = {
            "images": [{"id": key, "file_name": f"x/{key}.jpg"} for key in dict.fromkeys(box[0] for box in boxes)],
            "categories": [{"id": key, "name": f"class {key}"} for key in {box[1] for box in boxes}],
            "annotations": [{"id": 0, "image_id": image, "category_id": key, "bbox": box} for image, key, box in boxes],
        }
        (tmp_path / labels_name).write_text(json.dumps(labels))
        (tmp_path / "results.json").write_text(rows if isinstance(rows, str) else json.dumps(rows))
        return vision.evaluate_results(tmp_path / "results.json", tmp_path / labels_name, **options)

    return run
