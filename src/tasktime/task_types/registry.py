"""The task types that one set of settings knows."""

from collections.abc import Iterator, Mapping

from tasktime.domain.errors import InvalidInput
from tasktime.task_types.builtin import BUILT_IN
from tasktime.task_types.definition import Definition


class TaskTypes:
    def __init__(self, initial_coefficients: Mapping[str, Mapping[str, float]]) -> None:
        self._by_name = {definition.name: definition for definition in BUILT_IN}
        for name, initial in initial_coefficients.items():
            if name not in self._by_name:
                raise InvalidInput(f"initial_coefficients.{name}", f"unknown task type; use one of {self}")
            self._by_name[name] = self._by_name[name].starting_from(initial)
        self.sizes = dict.fromkeys(size for definition in self for size in definition.sizes).keys()
        """Those of all types together."""

    def __iter__(self) -> Iterator[Definition]:
        return iter(self._by_name.values())

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._by_name

    def __getitem__(self, name: object) -> Definition:
        if not isinstance(name, str) or name not in self._by_name:
            raise InvalidInput("task_type", f"{'required:' if name is None else 'must be'} one of {self}")
        return self._by_name[name]

    def __str__(self) -> str:
        return ", ".join(self._by_name)

    def likeliest(self, fields: Mapping[str, object]) -> Definition:
        """For input that does not say: the type that has the most of its sizes among the fields."""
        return max(self, key=lambda definition: sum(size in fields for size in definition.sizes))
