"""The numbers that a graph computes: formulas, which are parsed and never run, and sizes chosen by aspect ratio."""

import ast
import math
import operator
import re
from collections.abc import Callable

MEGAPIXEL = 1024 * 1024  # as ComfyUI counts it

_LONGEST_FORMULA = 200
_RATIO = re.compile(r"([1-9]\d?):([1-9]\d?)")
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "min": min,
    "max": max,
    "round": round,
    "int": int,
    "floor": math.floor,
    "ceil": math.ceil,
}

Variables = Callable[[str], float | None]


def evaluate(formula: str, variables: Variables) -> float | None:
    """`None` for anything but plain arithmetic on known numbers."""
    if len(formula) > _LONGEST_FORMULA:
        return None
    try:
        return _value(ast.parse(formula.strip(), mode="eval").body, variables)
    except (SyntaxError, ValueError, TypeError, ArithmeticError):
        return None


def _value(part: ast.expr, variables: Variables) -> float:
    match part:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id=name) if (known := variables(name)) is not None:
            return known
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left, variables), _value(right, variables))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _FUNCTIONS:
            return float(_FUNCTIONS[name](*(_value(argument, variables) for argument in arguments)))
    raise ValueError("not plain arithmetic")


def side_for(aspect_ratio: str, slot: int, variables: Variables) -> int | None:
    """The width, or in slot 1 the height, of a picture of that shape and of so many `megapixels`."""
    found, megapixels, multiple = _RATIO.match(aspect_ratio), variables("megapixels"), variables("multiple") or 8
    if not (found and megapixels and megapixels > 0 and multiple >= 1 and slot in (0, 1)):
        return None
    shares = int(found[1]), int(found[2])
    unit = math.sqrt(megapixels * MEGAPIXEL / math.prod(shares))
    return int(round(shares[slot] * unit / multiple) * multiple)
