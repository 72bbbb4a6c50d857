"""The options of a registered part, which its constructor's signature defines."""

import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from types import MethodType
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from vision.errors import UserError, listing, suggestion

# What the builder gives a part of these kinds, before its options.
_ARGUMENTS = {
    "neck": ("channels", "width"),
    "head": ("classes", "levels", "width"),
    "fusion": ("channels",),
}


def typed_options(kind: str, factory: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, which may be text from a config, as the types that `factory` declares. Others are refused."""
    part, arguments = f"The {kind} {factory.__qualname__}", _ARGUMENTS.get(kind, ())
    own, *inherited = _signatures(factory)
    try:
        given = own.bind_partial(*arguments).arguments
    except TypeError:
        raise UserError(f"{part} must take ({', '.join(arguments)}) as its first arguments.") from None
    not_options = {*arguments, *given, *(("pretrained", "drop_path") if kind == "backbone" else ())}
    named = {
        key: parameter
        for signature in (*reversed(inherited), own)
        for key, parameter in signature.parameters.items()
        if key not in not_options and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }
    takes_any = _takes_any([own, *inherited][-1])

    required = [key for key, one in named.items() if one.default is one.empty and key in own.parameters]
    if missing := [key for key in required if key not in options]:
        raise UserError(f"{part} needs {listing(missing)}. Set that beside its name in the config.")
    typed = {}
    for key, value in options.items():
        if key not in named and not takes_any:
            advice = suggestion(key, named) or f" It takes {listing(named) or 'none'}."
            raise UserError(f"{part} has no option '{key}'.{advice}")
        try:
            typed[key] = _as_declared(named.get(key), value)
        except ValidationError as error:
            raise UserError(f"{part} cannot take {key}={value!r}: {error.errors()[0]['msg']}.") from None
        if is_dataclass(typed[key]) and isinstance(value, Mapping):  # pydantic passes over its unknown keys
            typed_options(key, type(typed[key]), value)
    return typed


def guessed(value: Any) -> Any:
    """Where no type is declared, text that spells a number or a truth value is one."""
    if isinstance(value, Mapping):
        return {key: guessed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [guessed(item) for item in value]
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value.lower())
        with suppress(ValueError):
            return float(value)
    return value


def _as_declared(parameter: inspect.Parameter | None, value: Any) -> Any:
    if parameter is None or parameter.annotation in (parameter.empty, Any):
        return value if parameter and isinstance(parameter.default, str) else guessed(value)
    try:
        adapter = TypeAdapter(parameter.annotation)
        with suppress(ValidationError):
            return adapter.validate_python(value)
        return adapter.validate_python(guessed(value))  # as for Literal[1, 2], which takes no text
    except PydanticUserError:  # a type that no config can spell
        return guessed(value)


def _signatures(factory: Callable[..., Any]) -> list[inspect.Signature]:
    """Its own and, for a class, those of the base classes to which it passes **keywords."""
    if not isinstance(factory, type):
        return [_signature(factory)]
    signatures = []
    for base in factory.__mro__:
        if base.__module__ in ("torch.nn.modules.module", "builtins"):  # they declare **kwargs, but take none
            break
        if "__init__" in vars(base):
            signatures.append(_signature(MethodType(vars(base)["__init__"], base)))  # without self
            if not _takes_any(signatures[-1]):
                break
    return signatures or [inspect.Signature()]


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    with suppress(NameError):  # an annotation that exists only for type checkers
        return inspect.signature(function, eval_str=True)
    return inspect.signature(function)


def _takes_any(signature: inspect.Signature) -> bool:
    return any(parameter.kind == parameter.VAR_KEYWORD for parameter in signature.parameters.values())
