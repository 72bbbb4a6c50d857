"""YAML without its guesses: `no`, `010` and `1e-4` stay text for the caller to type, and a repeated key is an error."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from vision.errors import UserError
from vision.utils.limits import read_markup, undecodable

_MOST_VALUES = 200_000


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self.values, self.anchored = 0, dict[str, int]()  # counts with the aliases written out

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self.values
        is_alias = isinstance(event, yaml.AliasEvent) and event.anchor in self.anchors
        self.values += self.anchored.get(event.anchor, _MOST_VALUES) if is_alias else 1  # within itself, it has no end
        if self.values > _MOST_VALUES:
            raise OverflowError
        node = super().compose_node(parent, index)
        if event.anchor and not is_alias:
            self.anchored[event.anchor] = self.values - before
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


def parse_yaml(text: str | bytes, source: object, encoding: str | None = None) -> Any:
    """Nested dicts and lists of `str` and `None`. `source` and `encoding` name the text in errors."""
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Correct the YAML there. It takes plain spaces, not tabs or no-break spaces."
        raise UserError(f"{source}{line}: {error.problem}. {remedy}") from None
    except (OverflowError, RecursionError):
        cause = f"is nested too deeply, or past the limit of {_MOST_VALUES:,} values with its aliases written out"
        raise UserError(f"{source} {cause}. Simplify it.") from None
    except (ValueError, AttributeError, KeyError) as error:  # from a tag such as !!int
        raise UserError(f"{source} has a value that does not fit its tag ({error}). Remove the tag.") from None
    except yaml.YAMLError:
        raise undecodable(source, encoding) from None


def read_yaml(path: Path, encoding: str | None = None) -> dict[str, Any]:
    """The settings in a file. `encoding` is given for a dataset's file."""
    content = parse_yaml(read_markup(path, encoding), path, encoding)
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no settings. It should have lines of the form `key: value`.")
    return content
