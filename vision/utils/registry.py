"""The parts that a config or a model file can name. Ours and users' are registered alike."""

import sys
from collections.abc import Callable, Iterable
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any, TypeVar

from vision.errors import NotRegistered, UserError, listing, suggestion

Factory = TypeVar("Factory", bound=Callable[..., Any])

HOW_TO_REGISTER = (
    "For a part of your own, import the module that registers it, with --plugin or under `plugins:` in the config."
)

_PARTS: dict[str, dict[str, Callable[..., Any]]] = {
    kind: {} for kind in ("backbone", "neck", "head", "fusion", "criterion", "transform")
}


def register(kind: str, name: str) -> Callable[[Factory], Factory]:
    """A decorator for a class, or for a function that makes the part. docs/extending.md gives each kind's contract.

    Args:
        kind: "backbone", "neck", "head", "fusion", "criterion" or "transform".
        name: What configs and model files call the part.
    """
    if kind not in _PARTS:
        raise UserError(f"'{kind}' is not a kind of part. Use {listing(_PARTS)}.")

    def add(factory: Factory) -> Factory:
        earlier = _PARTS[kind].get(name, factory)
        if not _is_defined_again(earlier, factory):
            raise UserError(
                f"Both {earlier.__module__} and {factory.__module__} register a {kind} '{name}'. Rename yours."
            )
        _PARTS[kind][name] = factory
        return factory

    return add


def lookup(kind: str, name: str, also: Iterable[str] = ()) -> Callable[..., Any]:
    """The registered class or function. It never imports one. `also` are further names to suggest."""
    if name not in _PARTS[kind]:
        known = sorted({*also, *_PARTS[kind]}, key=lambda one: (is_plugin(kind, one), one))  # ours first
        there_are = f" There are: {listing(known)}." if known else ""
        hints = f"{suggestion(name, known)}{there_are} {HOW_TO_REGISTER}"
        raise NotRegistered(f"The {kind} '{name}' is not registered.{hints}")
    return _PARTS[kind][name]


def is_plugin(kind: str, name: str) -> bool:
    """Whether a user has registered this part."""
    return name in _PARTS[kind] and not _is_ours(_PARTS[kind][name])


def plugin_modules() -> list[str]:
    """The modules in which users have registered parts."""
    factories = [factory for parts in _PARTS.values() for factory in parts.values()]
    return sorted({factory.__module__ for factory in factories if not _is_ours(factory)})


def import_plugins(plugins: Iterable[str]) -> None:
    """Import each of `plugins`: the path of a .py file, or a module that is installed or in the working directory."""
    for plugin in plugins:
        invalidate_caches()  # the file may be newer than Python's list of its folder
        file = Path(plugin).expanduser().resolve() if plugin.endswith(".py") else None
        folder, name = (file.parent, file.stem) if file else (Path.cwd(), plugin)
        if str(folder) not in sys.path:  # where ranks and loader workers find it too
            sys.path.append(str(folder))
        places = f"at {file}" if file else f"in {folder} or among the installed modules"
        missing = UserError(f"There is no plugin {plugin} {places}. Give the path of a .py file, or a module's name.")
        if file and not file.is_file():
            raise missing
        if file and "." in name:
            raise UserError(f"Python cannot import the plugin {plugin}, as there is a dot in '{name}'. Rename it.")
        if not name or name.startswith("."):
            raise missing
        try:
            module = import_module(name)
        except ModuleNotFoundError as error:
            if f"{name}.".startswith(f"{error.name}."):  # and not something that the plugin imports
                raise missing from None
            raise
        if file and Path(module.__file__ or "").resolve() != file:
            raise UserError(f"The plugin {plugin} has the name of another module, {module.__file__}. Rename it.")


def _is_defined_again(earlier: Callable[..., Any], factory: Callable[..., Any]) -> bool:
    """A notebook's cell may run twice, and a file may be run as a script and imported too."""
    if earlier.__qualname__ != factory.__qualname__ or _is_ours(earlier) != _is_ours(factory):
        return False
    files = {one.__module__.rpartition(".")[2] for one in (earlier, factory)}
    return len(files - {"__main__", "__mp_main__"}) <= 1


def _is_ours(factory: Callable[..., Any]) -> bool:
    return factory.__module__.startswith("vision.")
