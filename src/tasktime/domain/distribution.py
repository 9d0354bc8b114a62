"""The distribution of a job's duration, as a value that needs no estimator to be read."""

import math
from bisect import bisect_left, bisect_right

from msgspec import Struct

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput

_TINY = 1e-12
_LEAST_SLOPE = 1 / 6
"""Past the last point, the time left is read from a tail at least this heavy: about 12% of the time so far."""
_TELLING_PROGRESS = 0.25
"""From this progress on, a job's own pace says all about its time left, and the distribution nothing."""


class Distribution(Struct, frozen=True):
    """The share `shares[n]` of such jobs end within `seconds[n]`. Both rise, and there are two points or more.

    Between two points, and beyond the ends, ln(seconds) is a straight line in the log-odds of the share.

    >>> Distribution((0.1, 0.5, 0.9), (2.0, 4.0, 8.0)).chance_within(4)
    0.5
    """

    shares: tuple[float, ...]
    seconds: tuple[float, ...]

    def quantile(self, share: float) -> float:
        share = checks.number("share", share)
        if share >= 1:
            raise InvalidInput("share", "must lie between 0 and 1, such as 0.95")
        place = bisect_left(self.shares, share)
        if self.shares[place : place + 1] == (share,):
            return self.seconds[place]
        return self._seconds_at(_log_odds(share))

    def chance_within(self, seconds: float) -> float:
        odds = self._log_odds_at(checks.number("seconds", seconds, allow_zero=True))
        return (1 + math.tanh(odds / 2)) / 2

    def remaining_seconds(self, elapsed_seconds: float, progress: float | None = None) -> float:
        """Half of the jobs that have lasted this long need more than this."""
        elapsed = checks.number("elapsed_seconds", elapsed_seconds, allow_zero=True)
        done = 0 if progress is None else checks.up_to("progress", progress, 1)
        running = max(1 - self.chance_within(elapsed), _TINY)
        left = self._seconds_at(_log_odds(1 - running / 2)) - elapsed
        if elapsed >= self.seconds[-1]:
            left = max(left, elapsed * (2**_LEAST_SLOPE - 1))
        left = max(left, 0.0)
        if not (done and elapsed):
            return left
        trust = min(done / _TELLING_PROGRESS, 1)
        return math.pow(left, 1 - trust) * math.pow(elapsed * (1 - done) / done, trust)

    def with_median(self, seconds: float) -> "Distribution":
        """The same shape, scaled."""
        times = seconds / max(self.quantile(0.5), _TINY)
        return Distribution(self.shares, tuple([times * each for each in self.seconds]))

    def _seconds_at(self, odds: float) -> float:
        (odds_0, log_0), (odds_1, log_1) = self._line(bisect_left(self.shares, odds, key=_log_odds))
        return math.exp(min(log_0 + (log_1 - log_0) * (odds - odds_0) / (odds_1 - odds_0), 700))

    def _log_odds_at(self, seconds: float) -> float:
        (odds_0, log_0), (odds_1, log_1) = self._line(place := bisect_right(self.seconds, seconds))
        if log_0 == log_1 or not seconds:
            return math.inf if place else -math.inf
        return odds_0 + (odds_1 - odds_0) * (math.log(seconds) - log_0) / (log_1 - log_0)

    def _line(self, place: int) -> list[tuple[float, float]]:
        """The points on each side of a place, or else the two at that end."""
        after = min(max(place, 1), len(self.shares) - 1)
        return [(_log_odds(self.shares[n]), math.log(max(self.seconds[n], _TINY))) for n in (after - 1, after)]


def _log_odds(share: float) -> float:
    return math.log(share / (1 - share))
