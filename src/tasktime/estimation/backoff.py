"""The back-off after a missed deadline."""

from msgspec import Struct

from tasktime.estimation.tuning import Tuning

LONGEST = 1e6


class Backoff(Struct, array_like=True, gc=False):
    """A factor on the deadline. A miss triples it, and it ends as soon as a task fits without it.

    A timeout gives no duration to learn from, so without this a GPU that is slower than its deadline would be
    killed for ever. An `overrun` is a task's time over its deadline without this factor.
    """

    factor: float = 1.0

    def learn(self, overrun: float, timed_out: bool, tuning: Tuning) -> None:
        step = tuning.backoff_step
        if timed_out:
            if overrun >= tuning.nearly * self.factor:  # else it was given its deadline before the last back-off
                self.factor = min(step * overrun, LONGEST)
        elif overrun <= 1:
            self.factor = 1.0
        elif overrun <= tuning.widest * self.factor:  # else it is more likely a false report than a task
            self.factor = step * overrun if overrun > self.factor else min(self.factor, step * overrun)
