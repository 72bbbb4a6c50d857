"""The options of a registered part, which its constructor's signature defines."""

import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from vision.errors import UserError, listing, suggestion

# How many arguments the builder gives each kind of part, before its options.
_BUILDER_ARGUMENTS = {"backbone": 0, "neck": 2, "head": 3, "fusion": 1, "criterion": 0, "transform": 0}


def typed_options(kind: str, factory: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, which may be text from a config, as the types that `factory` declares. Others are refused."""
    signature = inspect.signature(factory)
    with suppress(NameError):  # an annotation that exists only for type checkers
        signature = inspect.signature(factory, eval_str=True)
    parameters = list(signature.parameters.values())
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
    named = {
        parameter.name: parameter
        for parameter in parameters[_BUILDER_ARGUMENTS[kind] :]
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }

    part = f"The {kind} {factory.__qualname__}"
    if missing := [key for key, one in named.items() if one.default is one.empty and key not in options]:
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
        return TypeAdapter(parameter.annotation).validate_python(value)
    except PydanticUserError:  # a type that no config can spell
        return guessed(value)
