"""The AP that a trained model keeps in ONNX Runtime, and in tiles of large images made of its validation photos."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import vision
from benchmarks.timing import race
from vision.data.dataset import open_dataset
from vision.data.formats.coco_writer import write_coco
from vision.data.images import read_image
from vision.data.records import Dataset
from vision.evaluation.coco import coco_metrics
from vision.evaluation.results import Results

ACROSS = 4


def exported(source: str, data: Path) -> None:
    model, dataset = vision.load(source, "cpu", "fp32"), open_dataset(data, splits=["val"])
    val, side = dataset.splits["val"], model.sizing.size
    assert model.categories == dataset.categories
    with tempfile.TemporaryDirectory() as folder:
        vision.export(source, path := Path(folder, "model.onnx"))
        import onnxruntime  # after the export, which turns its telemetry off

        session = onnxruntime.InferenceSession(path)

    def run(index: int) -> list[np.ndarray]:
        pixels = np.asarray(
            Image.fromarray(read_image(val.path(index))).resize((side, side), Image.Resampling.BILINEAR)
        )
        return [output[0] for output in session.run(None, {"images": pixels[None]})]

    found: dict[str, list[Results]] = {"each query's best class": [], "the best pairs of query and class": []}
    for index in range(len(val)):
        boxes, scores, labels, every = run(index)
        boxes, images = boxes * np.tile(val.size(index), 2), np.full(len(boxes), index)
        queries, classes = np.unravel_index(np.argsort(-every, None)[: len(boxes)], every.shape)
        for parts, part in zip(
            found.values(), [(labels, boxes, scores), (classes, boxes[queries], every[queries, classes])], strict=True
        ):
            parts.append(Results(images, *part))
    print(f"== PyTorch in fp32: AP {vision.evaluate(model, data)['AP']:.4f}")
    for name, parts in found.items():
        print(f"== ONNX Runtime, {name}: AP {coco_metrics(val, dataset.categories, Results.joined(parts))['AP']:.4f}")
    print(
        "== Milliseconds an image:",
        race({"ONNX Runtime": lambda: run(0)}) | race({"PyTorch": lambda: model.predict(val.path(0))}),
    )


def mosaics(dataset: Dataset, folder: Path) -> int:
    """Write the validation photos, at their own sizes, into square cells of large images. Returns a cell's side."""
    val, per_image = dataset.splits["val"], ACROSS**2
    cell, count = int(val.sizes.max()), -(-len(val) // per_image)
    corners = np.stack(np.divmod(np.arange(len(val)) % per_image, ACROSS)[::-1], 1) * cell
    for large in range(count):
        canvas = Image.new("RGB", (ACROSS * cell,) * 2)
        for index in range(large * per_image, min((large + 1) * per_image, len(val))):
            canvas.paste(Image.fromarray(read_image(val.path(index))), corners[index].tolist())
        canvas.save(folder / f"{large}.bmp")
    split = replace(
        val,
        paths=np.array([bytes(folder / f"{large}.bmp") for large in range(count)]),
        image_ids=np.arange(count),
        sizes=np.full((count, 2), ACROSS * cell),
        starts=np.append(val.starts[:-1:per_image], val.starts[-1]),
        boxes=val.boxes + np.tile(corners[val.owners()], 2),
    )
    write_coco(replace(dataset, root=folder, splits={"val": split}), folder / "val.json")
    return cell


def tiled(source: str, data: Path) -> None:
    model = vision.load(source)
    single = vision.evaluate(model, data)["AP"]
    with tempfile.TemporaryDirectory() as folder:
        cell = mosaics(open_dataset(data, splits=["val"]), Path(folder))
        whole, in_tiles = (
            vision.evaluate(model, folder, tile=tile, max_detections=100 * ACROSS**2)["AP"] for tile in (None, cell)
        )
    print(f"== Single photos: AP {single:.3f}. Large images, whole: {whole:.3f}")
    print(f"== In tiles of {cell}: {in_tiles:.3f}, or {in_tiles / single:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["onnx", "tiles"])
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    (exported if options.check == "onnx" else tiled)(options.model, options.data)


if __name__ == "__main__":
    main()
