import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from vision.config import ClassicHeadConfig, Config, load_config, validated
from vision.config.files import flattened
from vision.data.images import read_image
from vision.inference.video import VideoWriter
from vision.utils.yaml_file import parse_yaml

DOCS = Path(__file__).parents[1] / "docs"


PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
TESTED_ELSEWHERE = re.compile("--init (facebook|Roboflow)|--resume|--devices|nn.Module")


@pytest.fixture
def workplace(tmp_path, monkeypatch, tiny, blocks, pairs, trained):
    """A working directory with small stand-ins for all that the examples name. Training takes one tiny epoch."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vision.api.load_config", lambda name, given: load_config(name, given | tiny))
    for name, target in {"BCCD": blocks, "more_cells": blocks, "pairs": pairs}.items():
        Path(name).symlink_to(target)
    Path("more_photos").mkdir()
    for name in ("photo.jpg", "more_photos/a.jpg", "colour.jpg", "heat.png"):
        Image.open(blocks / "val/val4.png").save(name)
    (video := VideoWriter(Path("clip.mp4"), 10)).write(read_image("photo.jpg"))
    video.close()
    shutil.copytree(trained.folder, "runs/cells")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, workplace, cli):
    for language, block in re.findall(r"```(sh|python|yaml)\n(.*?)```", page.read_text(), re.DOTALL):
        for example in re.findall("^viper-detr ([^#\n]*)", block, re.MULTILINE) if language == "sh" else [block]:
            if TESTED_ELSEWHERE.search(example):
                continue
            if re.search(r'out[ =]"?runs/cells', example):
                shutil.rmtree("runs/cells")
            if language == "sh":
                code, printed = cli(*example.split())
                assert code == 0, printed
            elif language == "yaml":
                Path("example.yaml").write_text(example)
                load_config("example.yaml")
            else:
                exec(example, {"__name__": "__main__"})


@pytest.mark.parametrize("page", [*PAGES, DOCS.parent / "CONTRIBUTING.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_sequence_example_learns_its_task():
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "layers.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert names["accuracy"] > 0.98

    tokens, _, padding = names["batch"]()
    changed = tokens.clone()
    changed[:, 3:] = 1
    assert names["model"](tokens, padding)[:, :3].allclose(names["model"](changed, padding)[:, :3], atol=1e-5)


def test_every_setting_is_documented_with_its_default():
    tables = (DOCS / "configuration.md").read_text().partition("## General")[2]
    rows = dict(re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", tables, re.MULTILINE))
    documented = {key: parse_yaml(value, key) for key, value in rows.items()}
    classic_only = documented.pop("model.head.encoder_layers")
    assert documented.keys() == flattened(Config().model_dump()).keys()
    assert validated(documented, "docs").model_dump() == Config().model_dump()
    assert int(classic_only) == ClassicHeadConfig().encoder_layers
