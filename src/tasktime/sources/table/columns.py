"""Which of a table's columns is which of our fields."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from tasktime.codec.vocabulary import OUTCOME_FIELDS, QUALIFIED, SAMPLE_FIELDS, WORKLOAD_FIELDS
from tasktime.domain.errors import InvalidInput
from tasktime.sources.values import plain

POSITION = "log_position"
SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "µs", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "mins", "minutes"), 60.0),
}
OUTCOME_TIMES = tuple(name for name in OUTCOME_FIELDS if name.endswith("_seconds"))
TIME_FIELDS = ("duration_seconds", "started_at", "finished_at", *OUTCOME_TIMES)
DETAILS = ("cached_tokens", *OUTCOME_FIELDS)
"""A row is of use without these, so a cell that cannot be read under an alias is passed over."""
ANY_MOMENT = ("timestamp", "date")
"""A column whose name starts so may hold a request's start, its end, or the time of a whole benchmark."""
_WITHOUT_WAITING = ("execution", "exec", "inference")

# Earlier names win. Our own name for a field always comes first.
_ALIASES = {
    "duration_seconds": "duration execution_time exec_time inference_time end_to_end_latency e2e_latency e2el latency "
    "total_duration total_latency total_time elapsed elapsed_time runtime run_time response_time time_taken time",
    "started_at": "start_time start_timestamp start started",
    "finished_at": "end_time end_timestamp ended_at completed_at finish_time end finished timestamp datetime date",
    "task_type": "",
    "model": "model_name model_id base_model checkpoint",
    "gpu_name": "gpu gpu_type gpu_model device_name",
    "gpu_vram": "vram gpu_vram_gb vram_gb gpu_memory_gb",
    "worker": "worker_id worker_name",
    "status": "status_code http_status outcome success",
    "error": "error_code errors error_msg error_message",
    "input_tokens": "prompt_tokens n_input_tokens num_input_tokens number_input_tokens num_prompt_tokens tokens_in "
    "input_len input_length prompt_len prompt_eval_count usage_prompt_tokens usage_input_tokens",
    "completion_tokens": "output_tokens n_output_tokens num_output_tokens number_output_tokens generated_tokens "
    "num_generated_tokens tokens_out output_len output_length eval_count usage_completion_tokens usage_output_tokens",
    "reasoning_tokens": "usage_completion_tokens_details_reasoning_tokens",
    "max_new_tokens": "max_tokens max_completion_tokens max_output_tokens",
    "model_switched": "model_switch",
    "cached_tokens": "cached_prompt_tokens cached_input_tokens num_cached_tokens cache_read_tokens "
    "prompt_eval_cached_count usage_prompt_tokens_details_cached_tokens usage_input_tokens_details_cached_tokens",
    "load_seconds": "load_time load_duration model_load_time model_load loading_time load",
    "wait_seconds": "wait_time queue_time time_in_queue queue_wait queue_wait_time queue_duration queue wait",
    "first_token_seconds": "outcome.first_token_seconds ttft time_to_first_token first_token first_token_latency "
    "first_token_time time_to_first_chunk",
    "longest_gap_seconds": "outcome.longest_gap_seconds longest_gap max_gap max_itl itl_max max_inter_token_latency "
    "max_time_between_tokens max_tbt",
    "limit_passed": "outcome.limit_passed",
    "num_images": "batch_size num_images_per_prompt",
    "image_width": "width",
    "image_height": "height",
    "steps": "num_inference_steps num_steps",
    "num_frames": "frames video_length length",
}
FIELDS = (*SAMPLE_FIELDS, "error", "reasoning_tokens", POSITION)


class Column(Struct, frozen=True):
    index: int
    title: str
    field: str
    is_alias: bool
    unit: float | None = None
    """Seconds per unit, where the title says."""
    is_size: bool = False
    """Its field is a size that a task type adds, so its cells are plain numbers whatever the name."""


def _names() -> dict[str, tuple[str, int, float | None]]:
    """Each known title, with its field, its rank among that field's titles, and its unit."""
    known: dict[str, tuple[str, int, float | None]] = {}
    for field in FIELDS:
        for rank, name in enumerate([field, *_ALIASES.get(field, "").split()]):
            own_unit = 1.0 if name.endswith("_seconds") else None
            # A duration with a stated unit beats any without one.
            known[plain(name)] = field, rank + (100 if rank and field == "duration_seconds" else 0), own_unit
            for unit, seconds in SECONDS_PER_UNIT.items() if field in TIME_FIELDS and not own_unit else ():
                for joined in (name + unit, f"{name}_in_{unit}"):
                    known.setdefault(plain(joined), (field, rank, seconds))
    for unit in ("seconds", "ms", "milliseconds"):
        known[unit] = "duration_seconds", 99, SECONDS_PER_UNIT[unit]
    del known["times"], known["dates"], known["starts"], known["ends"]  # plurals, not units
    return known | {plain("time_s"): ("duration_seconds", 98, 1.0)}


_KNOWN = _names()


def score(titles: Sequence[str], chosen: Mapping[str, str], sizes: Collection[str]) -> int:
    """How much a row looks like the header."""
    theirs = {plain(title) for title in (*chosen.values(), *sizes) if title}
    return len({name for name in map(plain, titles) if name in _KNOWN or name in theirs})


def match(titles: Sequence[str], chosen: Mapping[str, str], sizes: Collection[str]) -> dict[str, Column]:
    """`chosen` maps our names to the table's, as `--column` gives them. An empty one leaves the field unread.

    A column may be both a size that a task type defines and an alias, as `batch_size` may. Each row's type decides.
    An outcome that has a qualified name is kept under that, apart from the column of a size of the same name.
    """
    names = [plain(title) for title in titles]
    taken = {plain(title) for title in chosen.values()}
    columns: dict[str, Column] = {}
    known = sorted((_KNOWN[name][1], index) for index, name in enumerate(names) if name in _KNOWN and name not in taken)
    for rank, index in known:
        field, _, unit = _KNOWN[names[index]]
        if field in QUALIFIED:
            if names[index] not in map(plain, sizes):
                columns.setdefault(QUALIFIED[field], Column(index, titles[index], field, rank > 0, unit))
        elif field not in columns:
            columns[field] = Column(index, titles[index], field, rank > 0, unit)
        elif names[columns[field].index] == names[index]:
            raise InvalidInput("", f"two columns are named {titles[index].strip()!r}; rename or remove one")
    _drop_doubtful_parts(columns)
    added = [size for size in sizes if size not in WORKLOAD_FIELDS]
    for size in added:
        columns.pop(size, None)  # the aliases of a field with the same name are not the size's
        if plain(size) in names and plain(size) not in taken:
            index = names.index(plain(size))
            columns = {field: c for field, c in columns.items() if c.index != index or field in sizes}
            columns[size] = Column(index, titles[index], size, False, is_size=True)
    for ours, theirs in chosen.items():
        field, unit = target(ours, sizes)
        key = field if ours in sizes else QUALIFIED.get(field, field)
        columns.pop(key, None)
        if plain(theirs) in names and theirs:
            index = names.index(plain(theirs))
            columns[key] = Column(index, titles[index], field, False, _unit_in(theirs, field) or unit, key in added)
    return columns


def _drop_doubtful_parts(columns: dict[str, Column]) -> None:
    """Another name for a load or a wait counts only with a unit, and beside a duration that may include it.

    The first token comes after both, so it needs such a duration too.
    """
    duration = columns.get("duration_seconds")
    is_work_alone = duration is not None and plain(duration.title).startswith(_WITHOUT_WAITING)
    for field in ("load_seconds", "wait_seconds"):
        column = columns.get(field)
        if column and column.is_alias and (is_work_alone or _unit_in(column.title, field) is None):
            del columns[field]
    first_token = columns.get(QUALIFIED["first_token_seconds"])
    if first_token and first_token.is_alias and is_work_alone:
        del columns[QUALIFIED["first_token_seconds"]]


def target(ours: str, sizes: Collection[str]) -> tuple[str, float | None]:
    """The field that the left side of `--column` names, and its unit."""
    if ours in sizes:
        return ours, None
    if plain(ours) not in _KNOWN:
        close = difflib.get_close_matches(ours, [*FIELDS, *sizes], n=1)
        hint = f"did you mean {close[0]}?" if close else "our name goes on the left, as in model=llm_name"
        raise InvalidInput("--column", f"{ours!r} is not one of our fields; {hint}")
    field, _, unit = _KNOWN[plain(ours)]
    return field, unit


def _unit_in(title: str, field: str) -> float | None:
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower())
    return SECONDS_PER_UNIT.get(words[-1]) if words and field in TIME_FIELDS else None
