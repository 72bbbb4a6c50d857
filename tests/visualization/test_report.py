"""The report, as a browser shows it."""

import json
import shutil

import pytest
from PIL import Image

import vision

NAMES = ["<script>document.title='run'</script>", "猫 & «chien»", "قطة {{ 7 * 7 }}"]
FILE = "<img src=x onerror=alert(1)> ü.png"


@pytest.fixture(scope="module")
def visit():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)

        def visit(path, width=1200):
            page, requests, errors = browser.new_page(viewport={"width": width, "height": 900}, offline=True), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: errors.append(message.text))
            page.goto(path.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()] and not errors
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield visit


def test_names_stay_text(visit, tmp_path):
    Image.new("RGB", (300, 200), "teal").save(tmp_path / FILE)
    boxes = [{"image_id": 1, "category_id": key, "bbox": [90 * key, 20, 50, 50]} for key in range(3)]
    categories = [{"id": key, "name": name} for key, name in enumerate(NAMES)]
    labels = {"images": [{"id": 1, "file_name": FILE}], "categories": categories, "annotations": boxes}
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    found = [boxes[0] | {"score": 0.5}, boxes[1] | {"category_id": 2, "score": 0.9}]
    (tmp_path / "found.json").write_text(json.dumps(found))
    vision.evaluate_results(tmp_path / "found.json", tmp_path / "labels.json", out=tmp_path / "out")

    page = visit(tmp_path / "out/report.html", width=420)
    assert page.title() == "Viper-DETR report" and page.locator("script, img").count() == 0
    assert sorted(page.locator("#classes bdi").all_text_contents()) == sorted(NAMES)
    assert page.locator("#worst figcaption").inner_text() == f"{FILE}: 2 mistakes"
    assert (
        page.locator("#worst image").count() == 1
        and page.locator("#worst g.class text").text_content() == f"{NAMES[2]} 0.90"
    )
    counts = [page.locator(f"#mistakes .{kind} td").first.inner_text() for kind in ("correct", "class", "missed")]
    assert counts == ["1", "1", "1"]


def test_training_ends_with_a_report(visit, trained):
    page = visit(trained.folder / "report.html")
    assert f"AP {trained.metrics['AP']:.3f} on 16 images, with a 95% interval" in page.locator(".headline").inner_text()
    assert page.locator("#curves img").evaluate("image => image.naturalWidth") > 500
    assert f"{vision.load(trained.best).threshold:.3f} or more" in page.locator("#mistakes p").inner_text()
