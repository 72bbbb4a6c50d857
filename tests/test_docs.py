import re
from pathlib import Path

from vision.config import ClassicHeadConfig, Config, validated
from vision.config.files import flattened
from vision.yaml_file import parse_yaml

DOCS = Path(__file__).parents[1] / "docs"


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
