"""YAML without its guesses: `no`, `010` and `1e-4` stay text for the caller to type, and a repeated key is an error."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from vision.errors import UserError


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


def parse_yaml(text: str | bytes, source: object) -> Any:
    """Nested dicts and lists of `str` and `None`. `source` names the text in errors."""
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Correct the YAML there. It takes plain spaces, not tabs or no-break spaces."
        raise UserError(f"{source}{line}: {error.problem}. {remedy}") from None
    except yaml.YAMLError:
        raise UserError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    content = parse_yaml(path.read_bytes(), path)
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no settings. It should have lines of the form `key: value`.")
    return content
