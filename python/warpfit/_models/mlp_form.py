"""Reads the arithmetic of an MLP from the source of its `forward`, without running it."""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from .activations import GELUS, activation_name
from .modules import definition_of


class Form(NamedTuple):
    """`rest(activation(inputs[0](x)) * inputs[1](x))`, by the names of a module's attributes."""

    inputs: tuple[str, ...]  # If there is one and a gate, the gate is the first half of its result.
    gated: bool
    activation: str
    is_attribute: bool  # If not, `activation` is the kernels' name for a function that the code calls.
    rest: tuple[str, ...]  # Called in turn.


def form_of(forward: Callable[..., Any]) -> Form | None:
    """None unless the function is straight-line code, all of which is part of such a form."""
    definition = definition_of(forward)
    if definition is None or definition.decorator_list or forward.__closure__:
        return None
    try:
        reader = _Reader(definition, forward.__globals__)
        value = reader.result()
    except _UnknownCodeError:
        return None
    rest: list[str] = []
    while (found := _hidden_layer(value)) is None:
        if value[0] != "call":
            return None
        rest.insert(0, value[1])
        value = value[2]
    inputs, gated, (kind, activation, _) = found
    is_all = reader.calls == len(inputs) + 1 + len(rest)
    return Form(inputs, gated, activation, kind == "call", tuple(rest)) if is_all else None


type _Value = tuple[Any, ...]
_INPUT: _Value = ("input",)


def _hidden_layer(value: _Value) -> tuple[tuple[str, ...], bool, _Value] | None:
    match value:
        case ("call" | "function", _, ("call", first, ("input",))):
            return (first,), False, value
        case ("product", left, right):
            for activated, other in ((left, right), (right, left)):
                match activated, other:
                    case ("call" | "function", _, ("call", gate, ("input",))), ("call", up, ("input",)):
                        return (gate, up), True, activated
                    case ("call" | "function", _, ("half", 0, ("call", both, ("input",)) as whole)), ("half", 1, same):
                        if same is whole:
                            return (both,), True, activated
    return None


class _UnknownCodeError(Exception):
    pass


class _Reader:
    def __init__(self, definition: ast.FunctionDef, globals: dict[str, Any]) -> None:
        arguments = definition.args
        if len(arguments.args) != 2 or arguments.posonlyargs or arguments.kwonlyargs:
            raise _UnknownCodeError
        self.body, self.globals, self.calls = definition.body, globals, 0
        self.module = arguments.args[0].arg
        self.values = {arguments.args[1].arg: _INPUT}

    def result(self) -> _Value:
        for statement in self.body:
            match statement:
                case ast.Return(ast.expr() as value):
                    return self.value(value)
                case ast.Assign([ast.Name(name)], value):
                    self.values[name] = self.value(value)
                case ast.Assign(
                    [ast.Tuple([ast.Name(first), ast.Name(second)])], ast.Call(ast.Attribute(whole, "chunk")) as call
                ) if ast.unparse(call).endswith((".chunk(2, dim=-1)", ".chunk(2, -1)")):
                    halved = self.value(whole)
                    self.values |= {first: ("half", 0, halved), second: ("half", 1, halved)}
                case _:
                    break
        raise _UnknownCodeError

    def value(self, node: ast.expr) -> _Value:
        match node:
            case ast.Name(name) if name in self.values:
                return self.values[name]
            case ast.BinOp(left, ast.Mult(), right):
                return "product", self.value(left), self.value(right)
            case ast.Call(ast.Attribute(ast.Name(self.module), attribute), [argument], []):
                self.calls += 1
                return "call", attribute, self.value(argument)
            case ast.Call(function, [argument], keywords):
                self.calls += 1
                return "function", self.activation(function, keywords), self.value(argument)
        raise _UnknownCodeError

    def activation(self, function: ast.expr, keywords: list[ast.keyword]) -> str:
        match activation_name(self.resolve(function)), keywords:
            case str(name), []:
                return name
            case "gelu", [ast.keyword("approximate", ast.Constant(str(kind)))] if kind in GELUS:
                return GELUS[kind]
        raise _UnknownCodeError

    def resolve(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name) if name in self.globals and name not in self.values:
                return self.globals[name]
            case ast.Attribute(owner, name):
                return getattr(self.resolve(owner), name, None)
        raise _UnknownCodeError
