"""Numbers, times and names as people say them."""

import math
from datetime import UTC, datetime
from itertools import pairwise

from tasktime.backtesting.replay import Log
from tasktime.backtesting.scores import Effect
from tasktime.backtesting.silences import SilenceEffect
from tasktime.domain.identity import UNKNOWN_VRAM, Gpu

NOTHING = "–"

_UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}
_LEAST_IN_UNIT = {"d": 2, "h": 1, "min": 2}
_TASK_TYPES = {"llm": "LLM", "sd": "image"}
_FIELDS = {
    "dtype": "Data type",
    "quantize_bits": "Quantization bits",
    "candidates": "Cards to compare",
    "min_vram": "Least VRAM, GB",
    "max_new_tokens": "Output token budget",
    "image_count": "Input images",
    "image_pixels": "Pixels in them",
    "num_images": "Images",
    "num_frames": "Frames",
    "in_flight": "Others in flight",
    "model_switched": "Model must load",
}


def number(value: float | None) -> str:
    """Three significant digits, without an exponent where one can be avoided."""
    if value is None:
        return NOTHING
    if abs(value) >= 1e12 or 0 < abs(value) < 1e-6:
        return f"{value:.2g}"
    return f"{value:,.{max(2 - math.floor(math.log10(abs(value))), 0)}f}" if value else "0"


def duration(seconds: float | None) -> str:
    """In seconds up to two minutes, and beyond that in two units, such as `2 min 1 s`."""
    if seconds is None:
        return NOTHING
    if seconds < 0:
        return "−" + duration(-seconds)
    for (unit, size), (lesser_unit, lesser_size) in pairwise(_UNITS.items()):
        whole, rest = divmod(round(seconds / lesser_size), size // lesser_size)
        if whole >= _LEAST_IN_UNIT[unit]:
            return f"{_trimmed(whole)} {unit}" + (f" {rest} {lesser_unit}" if rest and whole < 100 else "")
    return f"{_trimmed(round(seconds, 4))} s"


def elapsed(seconds: float | None) -> str:
    """A time that is still running, and so is not worth a fraction."""
    return NOTHING if seconds is None else duration(round(max(seconds, 0)))


def moment(unix_seconds: float, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(unix_seconds, UTC).strftime(pattern)


def times(ratio: float | None) -> str:
    return NOTHING if ratio is None else f"{_trimmed(float(f'{ratio:.2g}'))}×"


def memory(gpu: Gpu) -> str:
    """It is empty for a server that is known only by its address."""
    return "" if gpu.vram == UNKNOWN_VRAM else f"{gpu.vram} GB"


def task_type(name: str) -> str:
    return _TASK_TYPES.get(name, name)


def field(name: str) -> str:
    return _FIELDS.get(name, name.replace("_", " ").capitalize())


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{_trimmed(float(f'{100 * share:.2g}'))}%"


def off_by(log_error: float | None) -> str:
    """A mean absolute log error as a percentage: ln 2 is 100%."""
    return NOTHING if log_error is None else percent(math.expm1(min(log_error, 100)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def killed(effect: Effect) -> str:
    """Such as `3 of 1,200 tasks (0.25%), and perhaps 69 more`. A logged timeout is not known to have been honest."""
    tasks = counted(effect.tasks, "task" if effect.killed_timeouts or effect.unknown else "honest task")
    known = f"{effect.killed:,} of {tasks} ({percent(effect.killed_percent / 100)})"
    return f"{known}, and perhaps {effect.unknown:,} more" if effect.unknown else known


def held(effect: Effect) -> str:
    mean, warm = duration(effect.mean_timeout_seconds), duration(effect.warm_mean_timeout_seconds)
    median = duration(effect.median_timeout_seconds)
    others = [f"median {median}"] * (median != mean) + [f"mean after warm-up {warm}"] * (warm != mean)
    return f"{mean} on average ({'; '.join(others)})" if others else mean


def in_words(effect: Effect) -> str:
    return f"would have killed {killed(effect)}. A hung task would have held its GPU for {held(effect)}."


def logged_timeouts(log: Log) -> str:
    """Empty where the log has none."""
    if not log.timeouts:
        return ""
    return (
        f"The log shows {counted(log.timeouts, 'task')} that its own timeout killed, after "
        f"{duration(log.earliest_timeout_seconds)} or more; the longest that finished took "
        f"{duration(log.longest_seconds)}. Such a task may have been honest or hung. It counts as killed by any "
        "deadline that is no later, and nobody knows whether a later one would have spared it."
    )


def silences(first_token: float | None, first_token_limit: float | None, stall_limit: float | None) -> str:
    """A line for each that is known."""
    known = {"to the first token": first_token, "first-token limit": first_token_limit, "stall limit": stall_limit}
    return "\n".join(f"{duration(seconds)} {name}" for name, seconds in known.items() if seconds is not None)


def silences_in_words(effect: SilenceEffect) -> str:
    killed = f"{effect.killed:,} of {counted(effect.streams, 'honest stream')} ({percent(effect.killed_percent / 100)})"
    return (
        f"would have killed {killed}. A request that hangs before its first token would have been held for "
        f"{held(effect.first_token)}, and one that stalls after it for {held(effect.stall)}."
    )


def unseen_stalls(effect: SilenceEffect) -> str:
    """Empty where every stream gives its longest gap."""
    if not (without := effect.streams - effect.streams_with_gaps):
        return ""
    return f"The log gives no longest gap for {counted(without, 'stream')}, so kills by a stall may be missing."


def _trimmed(value: float) -> str:
    text = number(value)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text
