"""A run's nodes and the links between them."""

import math
from collections.abc import Iterable
from functools import cache, partial
from typing import Any, NamedTuple

from msgspec import Struct

from tasktime.domain.errors import InvalidInput
from tasktime.sources.formats.comfyui import arithmetic

_LONGEST_CHAIN = 100  # of nodes that only pass a value on; it also ends a cycle
_LARGEST = 2**32


class Node(Struct, eq=False):
    """An input is a value, or a link: the key of another node and the number of one of its outputs."""

    class_type: str = ""
    inputs: dict[str, Any] = {}

    def __post_init__(self) -> None:
        """An input that belongs to an option is named after it, as `resize_type.width` is."""
        self.inputs = {name.rpartition(".")[2]: value for name, value in self.inputs.items()}

    def first_of(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if name in self.inputs), None)

    def is_a(self, *words: str) -> bool:
        return any(word in self.class_type.lower() for word in words)


class Output(NamedTuple):
    node: Node
    slot: int


class Graph:
    def __init__(self, nodes: dict[str, Node]) -> None:
        self.nodes = nodes
        self._computed = cache(self._compute)

    def source(self, node: Node, *names: str) -> Output | None:
        """What feeds the first of these inputs that is a link, looking through switches."""
        output = next(filter(None, (self._linked(node.inputs.get(name)) for name in names)), None)
        for _ in range(_LONGEST_CHAIN):
            branch = output and self._chosen_branch(output.node)
            if not (output and branch and (passed_on := self._linked(output.node.inputs.get(branch)))):
                break
            output = passed_on
        return output

    def value(self, node: Node, name: str) -> object:
        """An input given outright, or by a link to a node that holds or computes it. `None` is unknown."""
        value = node.inputs.get(name)
        for _ in range(_LONGEST_CHAIN):
            if not (output := self._linked(value)):
                break
            held = output.node.inputs
            if output.node.is_a("math") or {"aspect_ratio", "megapixels"} <= held.keys():
                return self._computed(output)
            if name in held:
                value = held[name]
            elif branch := self._chosen_branch(output.node):
                value = held.get(branch)
            elif len(held) == 1 and not output.node.is_a("calc", "load"):
                (value,) = held.values()
            else:
                return None
        return None if isinstance(value, list) else value

    def number(self, node: Node, *names: str) -> float | None:
        """The first of these inputs. ComfyUI takes "20" and 20.0 for 20."""
        if (name := node.first_of(names)) is None:
            return None
        value = self.value(node, name)
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            return None
        try:
            number = float(value)
        except ValueError:
            return None
        except OverflowError:
            number = math.inf
        if not abs(number) < _LARGEST:
            raise InvalidInput(name, "must be a number below 2^32")
        return number

    def count(self, node: Node, *names: str) -> int | None:
        number = self.number(node, *names)
        return None if number is None else int(number)

    def needed_for(self, outputs: Iterable[Node]) -> list[Node]:
        """The nodes that ComfyUI runs to make these outputs, each after those that feed it."""
        order: list[Node] = []
        seen: set[Node] = set()
        pending = [(node, False) for node in reversed(list(outputs))]
        while pending:
            node, is_fed = pending.pop()
            if is_fed:
                order.append(node)
            elif node not in seen:
                seen.add(node)
                pending.append((node, True))
                pending += [(output.node, False) for name in node.inputs if (output := self.source(node, name))]
        return order

    def _compute(self, output: Output) -> float | None:
        node, variables = output.node, partial(self.number, output.node)
        if "aspect_ratio" in node.inputs:
            return arithmetic.side_for(str(node.inputs["aspect_ratio"]), output.slot, variables)
        formula = self.value(node, node.first_of(("expression", "value")) or "")
        return arithmetic.evaluate(formula, variables) if isinstance(formula, str) else None

    def _chosen_branch(self, node: Node) -> str | None:
        """The input that a switch passes on, where the graph shows it."""
        if "on_true" in node.inputs or "on_false" in node.inputs:
            choice = node.inputs.get(node.first_of(("switch", "boolean", "condition")) or "")
            if holder := self._linked(choice):
                choice = holder.node.inputs.get("value")
            return ("on_true" if choice else "on_false") if isinstance(choice, bool) else None
        if node.is_a("any switch", "reroute"):
            return min(node.inputs, default=None)
        numbered = f"input{node.inputs.get('select')}"
        return numbered if numbered in node.inputs else None

    def _linked(self, value: object) -> Output | None:
        if not (isinstance(value, list) and len(value) == 2 and isinstance(value[1], int)):
            return None
        node = self.nodes.get(str(value[0]))
        return None if node is None else Output(node, value[1])
