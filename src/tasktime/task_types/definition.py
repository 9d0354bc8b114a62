"""All that fitting, storage, routes and pages know of a task type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from tasktime.domain.errors import InvalidInput, did_you_mean
from tasktime.domain.workload import BYTES_PER_TOKEN, FIELDS, LlmWorkload, Workload
from tasktime.task_types.terms import SWITCH, Term, parse_product, product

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
    memory_term: str | None = None
    """The term whose amount a job holds in VRAM at once, where that may run out."""

    @cached_property
    def linear(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if not term.curves)

    @cached_property
    def public(self) -> tuple[Term, ...]:
        """The first of the linear terms: those that the public endpoint gives and the `relay` policy fits."""
        return tuple(term for term in self.linear if term.public)

    @cached_property
    def extra_sizes(self) -> tuple[str, ...]:
        """The sizes that no workload class has a field for."""
        return tuple(sorted(set(self.sizes) - set(FIELDS.get(self.name, ()))))

    @cached_property
    def has_initial_coefficients(self) -> bool:
        return all(term.initial is not None for term in self.public)

    @cached_property
    def curved(self) -> tuple[int, ...]:
        """For each curvature term, the index of the term that it curves."""
        causes = [term.cause for term in self.terms]
        return tuple(causes.index(term.curves) for term in self.terms if term.curves)

    @cached_property
    def loads(self) -> tuple[int, ...]:
        """The index of the term for loading the model, where there is one."""
        return tuple(index for index, term in enumerate(self.terms) if term.factors == SWITCH)

    def check(self, workload: Workload, *, stored: bool = False) -> None:
        """Refuse an unknown size. A `stored` workload may still have a 0 for one that was removed."""
        for size, value in workload.extra_sizes:
            if size not in self.extra_sizes and (value or not stored):
                hint = did_you_mean(size, self.sizes) or f"; its sizes are: {', '.join(self.sizes) or 'none'}"
                raise InvalidInput(size, f"is not a size of task_type {self.name}{hint}")

    def completed(self, workload: Workload) -> Workload:
        """The workload with 0 for each extra size that it leaves out, as it is stored."""
        self.check(workload)
        if len(workload.extra_sizes) == len(self.extra_sizes):
            return workload
        given = dict(workload.extra_sizes)
        return structs.replace(workload, extra_sizes=tuple((size, given.get(size, 0)) for size in self.extra_sizes))

    @staticmethod
    def values(workload: Workload, output: float, switched: bool | None) -> dict[str, float]:
        """All that a term may be a product of, for an output of that length."""
        values = workload.sizes
        values["model_switched"] = bool(switched)
        if isinstance(workload, LlmWorkload):
            values["input_tokens"] = workload.text_input_bytes / BYTES_PER_TOKEN
            values |= _output_values(values, output)
        return values

    def amounts(self, values: Mapping[str, float]) -> Vector:
        return tuple([term.amount(values) for term in self.terms])

    def amounts_at(self, output: float, values: Mapping[str, float], amounts: Vector) -> list[float]:
        """An LLM job's amounts for another length of output."""
        changed, values = list(amounts), {**values, **_output_values(values, output)}
        for index, term in self._output_terms:
            changed[index] = term.amount(values)
        return changed

    @cached_property
    def _output_terms(self) -> list[tuple[int, Term]]:
        return [(index, term) for index, term in enumerate(self.terms) if "completion_tokens" in dict(term.factors)]

    @staticmethod
    def named(terms: Sequence[Term], coefficients: Vector) -> dict[str, float]:
        """The coefficients of `public` or of `linear`, under the names and units of the public endpoint."""
        pairs = zip(terms, coefficients, strict=False)
        return {term.public_name: value * term.published_scale for term, value in pairs}

    def extended(self, sizes: Sequence[str], terms: Mapping[str, str]) -> "Definition":
        """The definition with more sizes and terms. Each new size that no new term uses gets a term of its own."""
        field = f"task_types.{self.name}"
        if repeated := [size for size in sizes if size in self.sizes]:
            raise InvalidInput(f"{field}.sizes", f"{self.name} has {repeated[0]} already; list only the sizes to add")
        factors = [size for size in (*self.sizes, *sizes) if size != "max_new_tokens"]  # a budget is no work
        products = [(name, parse_product(f"{field}.terms.{name}", text, factors)) for name, text in terms.items()]
        used = {size for _, each in products for size, _ in each}
        products += [(size, product(**{size: 1})) for size in sizes if size not in used]
        linear = list(self.linear)
        for name, each in products:
            coefficient, label = f"seconds_per_{name}", f"s × {name.replace('_', ' ')}"
            if any(name == term.cause or coefficient in (term.coefficient, term.public_name) for term in linear):
                raise InvalidInput(f"{field}.terms.{name}", f"{self.name} has such a term already; use another name")
            linear.append(Term(name, each, coefficient, label=label, public=self.name not in FIELDS))
        curvature = [term for term in self.terms if term.curves]
        return replace(self, sizes=(*self.sizes, *sizes), terms=(*linear, *curvature))

    def starting_from(self, initial: Mapping[str, float]) -> "Definition":
        """The definition with these initial coefficients in place of its own."""
        names = [term.coefficient for term in self.linear]
        if unknown := initial.keys() - names:
            field = f"initial_coefficients.{self.name}.{min(unknown)}"
            raise InvalidInput(field, f"unknown coefficient; use one of {', '.join(names)}")
        terms = [replace(term, initial=initial.get(term.coefficient, term.initial)) for term in self.terms]
        return replace(self, terms=tuple(terms))


def _output_values(values: Mapping[str, float], output: float) -> dict[str, float]:
    """Each new token attends to the prompt and, on average, to half of the output."""
    return {"completion_tokens": output, "context_tokens": values["input_tokens"] + output / 2}


def blank(name: str) -> Definition:
    """What every task type has. The two initial coefficients are those that Relay gives an LLM."""
    constant = Term("constant", product(), "constant_seconds", 30, "s fixed")
    return Definition(name, (), (constant, Term("model_switch", SWITCH, "model_switch_seconds", 120, "s to load")))
