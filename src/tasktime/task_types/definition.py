"""All that fitting, storage, routes and pages know of a task type."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tasktime.domain.errors import InvalidInput
from tasktime.domain.workload import BYTES_PER_TOKEN, LlmWorkload, Workload
from tasktime.task_types.terms import SWITCH, Term

Vector = tuple[float, ...]
"""Amounts or their weights, one for each of a definition's terms."""


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    sizes: tuple[str, ...]
    terms: tuple[Term, ...]
    """The linear terms, which have coefficients of their own, and then those for curvature."""
    curvature_share: float = 10.0
    """The doubt about curvature at the start, as a multiple of the doubt about a term."""

    @cached_property
    def linear(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if not term.curves)

    @cached_property
    def curved(self) -> tuple[int, ...]:
        """For each curvature term, the index of the term that it curves."""
        causes = [term.cause for term in self.terms]
        return tuple(causes.index(term.curves) for term in self.terms if term.curves)

    @cached_property
    def loads(self) -> tuple[int, ...]:
        """The index of the term for loading the model, where there is one."""
        return tuple(index for index, term in enumerate(self.terms) if term.factors == SWITCH)

    def amounts(self, workload: Workload, output: float, switched: bool | None) -> Vector:
        """The amount of each term, for an output of that length."""
        values = workload.sizes
        values["model_switched"] = bool(switched)
        if isinstance(workload, LlmWorkload):
            prompt = workload.text_input_bytes / BYTES_PER_TOKEN
            # Each new token attends to the prompt and, on average, to half of the output.
            values.update(input_tokens=prompt, completion_tokens=output, context_tokens=prompt + output / 2)
        return tuple([term.amount(values) for term in self.terms])

    def publish(self, coefficients: Vector) -> dict[str, float]:
        """Coefficients under the names and units of the public endpoint."""
        pairs = zip(self.linear, coefficients, strict=False)
        return {term.public_name: value * term.published_scale for term, value in pairs}

    def starting_from(self, initial: Mapping[str, float]) -> "Definition":
        """The definition with these initial coefficients in place of its own."""
        names = [term.coefficient for term in self.linear]
        if unknown := initial.keys() - names:
            field = f"initial_coefficients.{self.name}.{min(unknown)}"
            raise InvalidInput(field, f"unknown coefficient; use one of {', '.join(names)}")
        terms = [replace(term, initial=initial.get(term.coefficient, term.initial)) for term in self.terms]
        return replace(self, terms=tuple(terms))
