"""From a YAML file, its bases and `key=value` overrides to a checked config."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vision.config.schema import ClassicHeadConfig, Config
from vision.errors import UserError, suggestion
from vision.yaml_file import parse_yaml, read_yaml

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel or checkout

Settings = dict[str, Any]  # by dotted key


def load_config(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """`source` is a file or a shipped config's name. `overrides` may be dotted or nested."""
    return validated(_read(_find(str(source), Path()), ()) | flattened(overrides or {}), source)


def is_config(path: Path) -> bool:
    """Tells one of our configs from a dataset's data.yaml."""
    if not (path.is_file() and path.suffix.lower() in (".yaml", ".yml")):
        return False
    try:
        keys = read_yaml(path)
    except UserError:  # a data.yaml need not be UTF-8, and the dataset's reader says what is wrong with any file
        return False
    return any(str(key).partition(".")[0] in ("base", "data") for key in keys)


def parse_overrides(words: Iterable[str]) -> Settings:
    """Settings from `key=value` words. A key may come twice only with one value."""
    settings: Settings = {}
    first_given: dict[str, tuple[str, Any]] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (key and equals and value):
            raise UserError(f"'{word}' is not a setting. Write key=value, such as train.epochs=10.")
        parsed = parse_yaml(value, word) if value == "null" or value.startswith(("[", "{")) else value
        if isinstance(parsed, dict) and isinstance(settings.get(key), dict):
            settings[key] = flattened(settings[key]) | flattened(parsed)
        else:
            settings[key] = parsed
        for leaf, leaf_value in flattened({key: parsed}).items():  # train={epochs: 1} sets train.epochs too
            earlier_word, earlier_value = first_given.setdefault(leaf, (word, leaf_value))
            if str(earlier_value) != str(leaf_value):
                raise UserError(f"{leaf} is set twice, by {earlier_word} and by {word}. Remove one of them.")
    return settings


def validated(settings: Settings, source: object) -> Config:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, last = key.split(".")
        section = nested
        for name in sections:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise UserError(f"{source}: {key} is set, but {name} is also given a single value. Remove one of them.")
        section[last] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise UserError("\n  ".join([f"{source} has settings to correct:", *map(_explained, error.errors())])) from None


def changed(config: Config, settings: Settings) -> Config:
    return validated(flattened(config.model_dump(exclude_unset=True)) | settings, "The config")


def flattened(nested: Mapping[str, Any]) -> Settings:
    return dict(_leaves(nested, ""))


def known_keys() -> list[str]:
    return list(flattened(Config().model_dump()) | flattened({"model.head": ClassicHeadConfig().model_dump()}))


def _leaves(nested: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _find(name: str, folder: Path) -> Path:
    for path in (folder / name, SHIPPED / f"{name}.yaml", SHIPPED / name):
        if path.is_file():
            return path
    shipped = sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in SHIPPED.rglob("*.yaml"))
    raise UserError(
        f"There is no config {folder / name}.{suggestion(Path(name).stem, shipped)} "
        f"Give a YAML file or one of {', '.join(shipped)}."
    )


def _read(path: Path, children: tuple[Path, ...]) -> Settings:
    if path.resolve() in children:
        raise UserError(f"{path} is its own base. Change or remove its `base:` line.")
    content = read_yaml(path)
    base = content.pop("base", None)
    inherited = _read(_find(str(base), path.parent), (*children, path.resolve())) if base else {}
    sections = {key.rsplit(".", depth)[0] for key in known_keys() for depth in (1, 2) if "." in key}
    # A section whose lines are all commented out reads as null.
    return inherited | {
        key: value for key, value in flattened(content).items() if value is not None or key not in sections
    }


def _explained(error: Mapping[str, Any]) -> str:
    parts = [str(part) for part in error["loc"]]
    head = parts.pop(2) if parts[:2] == ["model", "head"] and len(parts) > 2 else None  # pydantic inserts its name
    key, known = ".".join(parts), known_keys()
    if error["type"] == "extra_forbidden":
        if key in known:
            return f"{key} does not apply to the {head} head. Remove it."
        key = next(iter(flattened({key: error["input"]})), key)
        same_ending = [other for other in known if other.endswith(f".{key.rpartition('.')[2]}")]
        near = f" Did you mean {' or '.join(same_ending)}?" if same_ending else suggestion(key, known)
        return f"{key} is not a setting.{near or ' See docs/configuration.md.'}"
    key = next((other for other in known if key.startswith(f"{other}.")), key)  # leave out list and union indices
    given = "" if isinstance(error["input"], dict) else f" is {error['input']!r}"
    return f"{key}{given}: {error['msg'].removeprefix('Value error, ')}."
