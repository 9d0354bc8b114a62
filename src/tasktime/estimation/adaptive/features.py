"""What the fit sees of a task.

A job's *amounts* are those of its terms, less what is cached, and last the number of cached tokens, which cost a
little to read. Its *features* are its amounts and then what load adds: the tasks ahead and their square, for
waiting, and each amount of work times the tasks beside it, for sharing the GPU. A task that ran alone has none of
these, so a record that never meets load never pays for them.
"""

from tasktime.estimation.adaptive.crowding import ALONE, Load
from tasktime.estimation.policy import Job
from tasktime.estimation.tuning import Tuning
from tasktime.task_types.definition import Definition, Vector

_PROMPT_SIZES = {"text_input_bytes", "input_tokens"}


class Layout:
    """Where each of one task type's terms stands among the features."""

    def __init__(self, definition: Definition, tuning: Tuning) -> None:
        self.definition = definition
        self.linear = len(definition.linear)
        self.curvature = range(self.linear, len(definition.terms))
        (self.loading,) = definition.loads
        self._work = [term for term in range(self.linear) if term != self.loading]
        shares = (
            [1.0] * self.linear + [definition.curvature_share] * len(self.curvature) + [1.0] * (3 + len(self._work))
        )
        self.first_doubts = tuple(tuning.first_doubt * share for share in shares)
        self._prompt_powers = [
            (index, sum(power for _, power in term.factors))
            for index, term in enumerate(definition.terms)
            if term.factors and all(size in _PROMPT_SIZES for size, _ in term.factors)
        ]

    def amounts(self, job: Job, cached_share: float, loaded: bool) -> Vector:
        """A term that depends on the prompt alone costs what it does for the whole, less for the cached part."""
        amounts = [*job.amounts, cached_share and cached_share * job.prompt_tokens]
        amounts[self.loading] = float(loaded)
        if cached_share:
            for term, power in self._prompt_powers:
                amounts[term] *= 1 - cached_share**power
        return tuple(amounts)

    def features(self, amounts: Vector, load: Load) -> Vector:
        if load == ALONE:
            return amounts
        return (*amounts, load.ahead, load.ahead**2, *[amounts[term] * load.beside for term in self._work])

    def only_waiting(self, ahead: float) -> Vector:
        return self.features((0.0,) * (self.curvature.stop + 1), Load(ahead, 0.0))

    def only_loading(self) -> Vector:
        return (0.0,) * self.loading + (1.0,)
