"""A calculator that walks a syntax tree, so that no expression can run code.

Numbers stay exact fractions for as long as they can. Sizes are checked before the work is done.
"""

import ast
import math
import operator
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from agl._base.text import nearest, one_line
from agl.errors import ToolError
from agl.tools import tool

MAX_CHARS = 2_000
MAX_DIGITS = 4_000
_TOO_BIG = 10**MAX_DIGITS
_SHOWN_DIGITS = 15
_SIGNS = str.maketrans({"^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi"})
# An escape in a string, or a keyword glued to a number as in `3in`.
_MAKES_PYTHON_WARN = re.compile(r"\\|[\d.][a-fA-FjJ]*(and|else|for|i[fns]|not|or)")

Number = Fraction | float


@tool(idempotent=True)
def calc(expression: str) -> str:
    """Calculate an arithmetic expression exactly.

    Args:
        expression: Numbers with + - * / ** % and functions such as sqrt.
    """
    if len(expression) > MAX_CHARS:
        raise ToolError(f"The expression is over {MAX_CHARS:,} characters. Work in steps.")
    source = " ".join(expression.translate(_SIGNS).split()).rstrip("= ")
    if _MAKES_PYTHON_WARN.search(source):
        raise _not_arithmetic(expression)
    try:
        return _show(_evaluate(ast.parse(source, mode="eval").body, source.encode()))
    except (SyntaxError, UnicodeError):
        raise _not_arithmetic(expression) from None
    except (RecursionError, MemoryError):
        raise ToolError("The expression is nested too deeply. Work in steps.") from None
    except ZeroDivisionError:
        raise ToolError("Division by zero has no result.") from None
    except ArithmeticError:
        raise ToolError(
            f"A number is too large: the limit is {MAX_DIGITS:,} digits, or 1e308 if inexact."
        ) from None
    except (ValueError, TypeError) as error:
        raise ToolError(f"Cannot calculate {one_line(expression, 80)}: {error}.") from None


def _not_arithmetic(text: str) -> ToolError:
    return ToolError(
        f"{one_line(text, 80)!r} is not arithmetic. Use plain numbers, without units or "
        "thousands separators, and + - * / // % ** ( )."
    )


def _evaluate(node: ast.expr, source: bytes) -> Number:
    value: Any
    match node:
        case ast.Constant(value=int() as value) if not isinstance(value, bool):
            pass
        case ast.Constant(value=float()):
            # The digits as written: as a float, 0.1 is already not a tenth.
            written = Decimal(source[node.col_offset : node.end_col_offset].decode())
            if abs(written.adjusted()) > MAX_DIGITS:
                raise OverflowError
            value = Fraction(written)
        case ast.Name(id=name):
            value = _look_up(name, _CONSTANTS, "constant")
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            value = _evaluate(operand, source) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(left, source), _evaluate(right, source))
        case ast.Attribute(value=ast.Name(id="math"), attr=name):
            value = _look_up(name, _CONSTANTS, "constant")
        case ast.Call(
            func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="math"), attr=name),
            args=args,
            keywords=[],
        ):
            function = _look_up(name, _FUNCTIONS, "function")
            if len(args) == 1 and isinstance(args[0], ast.List | ast.Tuple):
                args = args[0].elts
            value = function(*(_int_if_whole(_evaluate(arg, source)) for arg in args))
        case _:
            raise _not_arithmetic(source[node.col_offset : node.end_col_offset].decode())
    return _bounded(value)


def _look_up(name: str, known: dict[str, Any], kind: str) -> Any:
    if name.lower() not in known:
        hint = nearest(name, known) or f" There are: {', '.join(known)}."
        raise ToolError(f"There is no {kind} {one_line(name, 40)!r}.{hint}")
    return known[name.lower()]


def _bounded(value: Number | int) -> Number:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    if abs(value.numerator) // value.denominator >= _TOO_BIG:
        raise OverflowError
    return float(value) if value.denominator >= _TOO_BIG else Fraction(value)


def _int_if_whole(value: Number) -> Number | int:
    return int(value) if value == int(value) and isinstance(value, Fraction) else value


def _show(value: Number) -> str:
    if isinstance(value, float):
        return f"{value + 0.0:.{_SHOWN_DIGITS}g}"  # adding zero drops the sign of -0.0
    if value.denominator == 1:
        return str(value.numerator)
    # Rounding never eats into the whole part, or into the first few decimals.
    context = Context(prec=max(_SHOWN_DIGITS, len(str(abs(int(value)))) + 6))
    return f"{context.divide(Decimal(value.numerator), Decimal(value.denominator)):g}"


def _power(base: Number | int, exponent: Number | int) -> Number:
    if not isinstance(base, float) and not isinstance(exponent, float):
        digits = math.log10(max(abs(base.numerator), base.denominator))
        times = exponent.numerator
        if exponent.denominator == 1 and (not digits or abs(times) <= MAX_DIGITS / digits):
            return Fraction(base) ** times
    if base < 0 and exponent != int(exponent):
        raise ValueError("a negative number has no real fractional power")
    return math.pow(base, exponent)


def _sqrt(value: Number | int) -> Number:
    if value < 0:
        raise ValueError("a negative number has no real square root")
    if not isinstance(value, float):
        root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
        if root * root == value:
            return root
    return math.sqrt(value)


def _round(value: Number | int, places: int = 0) -> Number:
    """Halves go away from zero, as on paper; Python's `round` takes them to the even side."""
    if abs(places) > MAX_DIGITS:
        raise OverflowError
    scale = Fraction(10) ** operator.index(places)
    size = math.floor(abs(Fraction(value)) * scale + Fraction(1, 2)) / scale
    return size if value >= 0 else -size


def _perm(n: int, k: int | None = None) -> int:
    return _counted(math.perm, n, n if k is None else k)


def _comb(n: int, k: int) -> int:
    return _counted(math.comb, n, min(k, n - k) if k <= n else k)


def _counted(count: Callable[[int, int], int], n: int, k: int) -> int:
    """`count(n, k)` is at most `n ** k`, which bounds the work before it starts."""
    if 0 < k <= n and k * math.log10(n) > 20 * MAX_DIGITS:
        raise OverflowError
    return count(n, k)


_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}
_FROM_MATH = (
    "floor ceil trunc gcd lcm cbrt exp log log2 log10 "
    "sin cos tan asin acos atan atan2 sinh cosh tanh hypot degrees radians"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "sum": lambda *values: sum(values),
    "round": _round,
    "sqrt": _sqrt,
    "pow": _power,
    "factorial": lambda n: _perm(n),
    "perm": _perm,
    "comb": _comb,
    "ln": math.log,
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
}
