"""What the records believe of many jobs, as arrays.

An estimate costs far too much to ask for each arrival and worker of a simulation. So each record is read once, and
its weights are applied to all of its jobs together. A job that starts behind `n` others, and stays beside as many,
takes `alone + n × per_other + waiting(n)`, just as in the fit.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from tasktime.domain.answers import Basis
from tasktime.domain.conditions import Conditions
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.sample import Sample
from tasktime.domain.workload import BYTES_PER_TOKEN, LlmWorkload, Workload, output_of, with_output
from tasktime.estimation.adaptive.features import WELL_ABOVE, WELL_BELOW, Cliff, Layout, Load
from tasktime.estimation.adaptive.fit import TINY_SECONDS
from tasktime.estimation.adaptive.forecast import Forecast
from tasktime.estimation.adaptive.policy import AdaptivePolicy
from tasktime.estimation.adaptive.prior import BLIND
from tasktime.estimation.adaptive.record import AdaptiveRecord
from tasktime.estimation.adaptive.unknowns import Lengths
from tasktime.estimation.engine import Engine
from tasktime.estimation.policy import basis_of
from tasktime.estimation.records import dot
from tasktime.estimation.serialization import Array
from tasktime.task_types.definition import Vector

MOST_KINDS = 200
RARELY = 0.02
"""What no more than this share of the jobs meet hardly moves a 95th percentile, and is not remarked on."""
SAME_SPEED_SPREADS, SAME_SPEED_SPREADS_UNDER_LOAD = 2.0, 8.0
"""Earlier weights that put a job within so many spreads of the later ones show no change of speed. Tasks that overlap
share their luck, and move the weights much further."""
EARLIER_SHARE = 0.75
"""The tasks between two sets of weights go by the earlier set for this share, since the oldest sets are the only trace
of loads that have passed. It was chosen on the capacity benchmark, which scores about alike from a half to 1."""
LUCK_UNDER_LOAD = 0.25
"""Under load, the rest of a record's error is taken to be the waiting and sharing that a simulation plays itself."""
LEAST_SHARING = 0.02
"""Where no overlap was seen, each other request is taken to add at least this share to a job's time."""

Indexes = NDArray[np.intp]
_WARM = Conditions(model_switched=False)


class PlainJob(NamedTuple):
    model: Model
    workload: Workload
    cached_tokens: int | None = None

    @staticmethod
    def of(sample: Sample) -> "PlainJob":
        return PlainJob(sample.model, sample.workload, sample.conditions.cached_tokens)


class Belief(Struct, frozen=True, kw_only=True):
    """What one GPU's record says of one *kind* of job: a task type and a model."""

    model: Model
    record: int
    basis: Basis
    fits: bool | None
    timed_as: Sequence[Model] = ()
    """The data types that match a job which names none, the one with most samples first. The belief is of that one."""
    is_blind: bool = False
    """It rests on nothing that is known of the model."""
    is_unscaled: bool = False
    """It rests on another GPU's speed, taken as it is."""
    room_for_jobs: float = math.inf
    """How many LLM jobs of the mean length the memory holds beside the weights, where the tables can say."""
    per_ahead: float = 0.0
    per_ahead_squared: float = 0.0
    seen: Load = Load(0.0, 0.0)
    """The highest load that it has learned from."""
    usual_load: float = 0.0
    swing: float = 0.0
    """The variance of the load while one task ran, over its mean. At most 1, as for a Poisson count."""
    queued_per_task: float = 0.0
    """How long recent streams waited for their first token, for each task ahead."""
    model_load_seconds: float = 0.0
    has_timed_model_load: bool = False
    has_timed_first_token: bool = False
    unloads: bool = False
    """Its workers have been seen to drop the model while they rest."""

    def waiting(self, ahead: Array) -> Array:
        """The fit's waiting terms. A square is no guide beyond the load seen, so from there they grow in proportion."""
        known = np.minimum(ahead, self.seen.ahead)
        seconds: Array = (self.per_ahead * known + self.per_ahead_squared * known**2) * (1 + ahead) / (1 + known)
        return seconds

    def queued(self, ahead: Array) -> Array:
        """The wait for a first token inside a server whose slots nobody knows.

        The fit cannot always tell it from slower decoding. A server queues only when it is crowded, so below the usual
        load the wait for each task ahead shrinks too.
        """
        crowded = np.minimum(ahead / max(self.usual_load, 1), 1)
        seconds: Array = np.maximum(self.waiting(ahead), self.queued_per_task * ahead * crowded)
        return seconds


class JobTimes(NamedTuple):
    """Some jobs on one kind of GPU. Each array has an entry for each job."""

    beliefs: list[Belief]
    """One for each kind."""
    alone: Array
    per_other: Array
    first_token: Array
    """Alone, or at the usual load where first tokens were timed."""
    prompt: Array
    """The time to read it, for which the router takes every other job there to wait. 0 where that is only assumed."""
    luck: Array
    """How many times its expected time the job turns out to take."""


class Jobs:
    """A list of jobs whose unknown lengths and luck are drawn once, so that every GPU meets the same ones."""

    def __init__(self, engine: Engine, jobs: Sequence[PlainJob], seed: int) -> None:
        self._engine, self._times = engine, dict[Gpu, JobTimes]()
        rng = np.random.default_rng(seed)
        lengths_drawn, self._luck_drawn = _evenly(rng, len(jobs)), _evenly(rng, len(jobs))
        places = defaultdict[tuple[str, Model], list[int]](list)
        for place, job in enumerate(jobs):
            places[job.workload.task_type, job.model].append(place)
        if len(places) > MOST_KINDS:
            raise InvalidInput("arrivals", f"must name at most {MOST_KINDS} models, not {len(places):,}")
        self._kinds = [
            _Kind(engine, [jobs[place] for place in found], np.array(found), lengths_drawn) for found in places.values()
        ]
        self.kind_of = np.zeros(len(jobs), np.intp)
        for number, kind in enumerate(self._kinds):
            self.kind_of[kind.places] = number
        self.models = [model for _, model in places]
        """Of each kind."""
        self.tokens = sum(kind.tokens for kind in self._kinds)
        """The input and output of all the LLM jobs."""
        self.assumes_lengths = any(kind.assumes_lengths for kind in self._kinds)
        """Nothing says how long some answers are, so each is taken to use its whole budget."""

    def __len__(self) -> int:
        return len(self.kind_of)

    def on(self, gpu: Gpu) -> JobTimes:
        if gpu not in self._times:
            beliefs, columns = [], np.zeros((5, len(self)))
            for kind in self._kinds:
                belief, seconds, lucks = kind.on(gpu)
                columns[:-1, kind.places] = seconds[:, kind.row_of]
                columns[-1, kind.places] = _drawn(lucks, self._luck_drawn[kind.places])
                beliefs.append(belief)
            self._times[gpu] = JobTimes(beliefs, *columns)
        return self._times[gpu]

    def slowdown(self, worker: str, gpu: Gpu) -> float:
        """How many times as long as the median worker a named one takes, over these jobs."""
        if (known := self._engine.workers.get(worker)) is None:
            return 1.0
        paces = [known.paces.get(belief.record) for belief in self.on(gpu).beliefs]
        slowdowns = [min(pace.slowdown, self._engine.settings.max_worker_slowdown) if pace else 1.0 for pace in paces]
        return float(np.average(slowdowns, weights=[len(kind.places) for kind in self._kinds]))


class _Kind:
    """The jobs of one task type and model. Those that are alike share a *row*."""

    def __init__(self, engine: Engine, jobs: list[PlainJob], places: Indexes, lengths_drawn: Array) -> None:
        self._engine, self.places, self.assumes_lengths = engine, places, False
        self._model, self._example = jobs[0].model, jobs[0].workload
        self._layout = Layout(engine.task_types[self._example.task_type])
        self._lengths: dict[int | None, Array] = {}
        self._amounts: dict[tuple[float, Cliff | None], Array] = {}
        rows, self.tokens = dict[tuple[Workload, int | None], int](), 0.0
        row_of = []
        for (_, workload, cached_tokens), drawn in zip(jobs, lengths_drawn[places].tolist(), strict=True):
            if isinstance(workload, LlmWorkload):
                length = self._length(workload, drawn)
                self.tokens += length + workload.text_input_bytes / BYTES_PER_TOKEN
                workload = workload if workload.completion_tokens == length else with_output(workload, length)
            row_of.append(rows.setdefault((workload, cached_tokens), len(rows)))
        self.row_of, self._rows = np.array(row_of), list(rows)
        for workload, _ in rows:
            self._layout.definition.check(workload)

    def on(self, gpu: Gpu) -> tuple[Belief, Array, Array]:
        """The belief; each row's `alone`, `per_other`, `first_token` and `prompt`; and the lucks to draw from."""
        engine, layout = self._engine, self._layout
        question = Question(self._model, self._example, gpu, conditions=_WARM)
        with engine.held():
            estimate, forecasts = engine.estimate(question), _forecasts(engine, question)
            forecast, timed_as = next(iter(forecasts), None), [each.record.model for each in forecasts]
            belief = Belief(model=self._model, record=-1, basis=estimate.basis, fits=estimate.fits, timed_as=timed_as)
            if forecast is None:  # the `relay` policy knows a straight line, and nothing of load or luck
                weights, share, cliff, lucks = engine.policy.coefficients(question.query()), 0.0, None, np.ones(1)
                first_tokens = None
            else:
                record = forecast.record
                weights, share, cliff = _settled_weights(forecast), record.usual_cached_share, record.cliff
                belief, lucks = _learned(belief, forecast), _lucks(record)
                first_tokens = _first_tokens(forecast, self._rows)
        whole, until_first = self._amounts_at(share, cliff)
        size = whole.shape[1]
        work, (per_ahead, per_ahead_squared), sharing = np.split(_padded(weights, layout), [size, size + 2])
        alone = np.maximum(whole @ work, TINY_SECONDS)
        first_token = np.minimum(until_first @ work if first_tokens is None else first_tokens, alone)
        if belief.seen.beside >= 1:
            per_other = np.delete(whole[:, : layout.linear], layout.loading, axis=1) @ sharing
            belief = replace(belief, per_ahead=per_ahead, per_ahead_squared=per_ahead_squared)
        else:
            per_other = np.clip(self._arithmetic(whole, until_first, work), LEAST_SHARING * alone, alone)
        if forecast is None:
            belief = replace(belief, model_load_seconds=work[layout.loading])
        elif forecast.record.samples:
            outside = _is_outside(forecast.record, whole[:, : layout.linear])[self.row_of].mean() > RARELY
            basis = basis_of([forecast.record], engine.settings.warmup_samples, extrapolated=bool(outside))
            belief = replace(belief, basis=basis)
        is_prompt = [term.cause == "input" and term.cause not in estimate.assumed for term in layout.definition.terms]
        prompt = whole[:, :-1] @ (work[:-1] * is_prompt)
        if (
            self.tokens
            and (guess := engine.hardware.guess(self._example.task_type, self._model, gpu))
            and estimate.fits
        ):
            belief = replace(belief, room_for_jobs=guess.context_tokens * len(self.places) / self.tokens)
        return belief, np.array([alone, per_other, first_token, prompt]), lucks

    def _arithmetic(self, whole: Array, until_first: Array, work: Array) -> Array:
        """What each job adds to those beside it, where no sample shows it.

        Requests in a batch share the reading of the weights, and not the arithmetic. That is all that comes before an
        LLM's first token, and for each later token as much as for one of the prompt. Other jobs are all arithmetic.
        """
        seconds: Array = until_first @ work
        if isinstance(self._example, LlmWorkload):
            causes = [term.cause for term in self._layout.definition.terms]
            seconds += whole[:, causes.index("output")] * work[causes.index("input")] * BYTES_PER_TOKEN
        return seconds

    def _amounts_at(self, usual_cached_share: float, cliff: Cliff | None) -> Array:
        """Each row's amounts for the whole job, and up to its first output. Most GPUs share them."""
        if (key := (usual_cached_share, cliff)) not in self._amounts:
            layout, is_text = self._layout, isinstance(self._example, LlmWorkload)
            found = np.zeros((2, len(self._rows), len(layout.definition.terms) + 1))
            for row, (workload, cached) in enumerate(self._rows):
                conditions = _WARM if cached is None else Conditions(cached_tokens=cached, model_switched=False)
                job = self._engine.job(Question(self._model, workload, conditions=conditions))
                share = usual_cached_share if job.cached_share is None else job.cached_share
                whole = layout.amounts(job, None, share, False, cliff)
                found[:, row] = whole, layout.amounts(job, 1, share, False, cliff) if is_text else whole
            self._amounts[key] = found
        return self._amounts[key]

    def _length(self, workload: LlmWorkload, drawn: float) -> int:
        """The output that the job states, else one of those seen with like budgets, else the whole budget."""
        length, budget = output_of(workload)
        if length is not None:
            return length
        if budget not in self._lengths:
            with self._engine.held():
                forecasts = _forecasts(self._engine, Question(self._model, workload, min_vram=0))
                seen = _seen_lengths(forecasts[0].evidence.lengths, budget) if forecasts else None
            if seen is None:
                self.assumes_lengths = True
                seen = np.array([self._engine.settings.default_max_new_tokens if budget is None else budget], float)
            self._lengths[budget] = seen if budget is None else np.minimum(seen, budget)
        return int(self._lengths[budget][int(drawn * len(self._lengths[budget]))])


def _forecasts(engine: Engine, question: Question) -> list[Forecast]:
    """Of the records that match, the one with most samples first. The `relay` policy has none."""
    if not isinstance(engine.policy, AdaptivePolicy):
        return []
    forecasts = engine.policy.forecasts(question.query(), engine.job(question))
    return sorted(forecasts, key=lambda forecast: -forecast.record.samples)


def _learned(belief: Belief, forecast: Forecast) -> Belief:
    """Weights that are borrowed come with the loads that their lender has seen."""
    record, loading = forecast.record, forecast.evidence.layout.loading
    prior = None if record.samples else forecast.evidence.prior
    crowding = (prior.lender if prior and prior.lender else record).crowding
    rested = record.delays.tallies.get("rested")
    return replace(
        belief,
        record=record.number if record.samples else -1,
        is_blind=bool(prior and prior.doubt is BLIND),
        is_unscaled=bool(prior and prior.is_unscaled),
        seen=crowding.most,
        usual_load=crowding.usual,
        swing=min(crowding.swing / (crowding.usual or 1), 1),
        queued_per_task=max([each.queued_per_task for each in record.silences.values()], default=0.0),
        model_load_seconds=forecast.fitted.weights[loading],
        has_timed_model_load=record.has_seen(loading),
        has_timed_first_token=any(each.first.bands for each in record.silences.values()),
        unloads=rested is not None and rested.share > 1 / 2,
    )


def _settled_weights(forecast: Forecast) -> Vector:
    """The mean of the record's weights over its past, back to the last real change.

    The latest weights follow the last few dozen tasks, as an estimate should. But a queue magnifies any error in the
    mean speed, and the last tasks of a burst are its slowest.
    """
    record, layout, latest = forecast.record, forecast.evidence.layout, forecast.fitted.weights
    ages = [tasks for tasks in reversed(record.past.weights) if tasks >= forecast.evidence.settings.warmup_samples]
    if len(ages) < 2:
        return latest
    largest = tuple([0.0 if term == layout.loading else most for term, most in enumerate(record.extent.most)])
    probes = [layout.features(amounts, record.crowding.most) for amounts in (record.usual_amounts, largest)]
    spreads = SAME_SPEED_SPREADS_UNDER_LOAD if record.crowding.usual >= 1 else SAME_SPEED_SPREADS
    total = after = _padded(latest, layout)
    counted = 1
    for later, tasks in pairwise(ages):
        weights, mean = record.past.after(tasks), tuple(total / counted)
        changes = [max(dot(weights, probe), TINY_SECONDS) / max(dot(mean, probe), TINY_SECONDS) for probe in probes]
        if max(abs(math.log(change)) for change in changes) > spreads * record.luck.spread:
            break
        before = _padded(weights, layout)
        between = EARLIER_SHARE * before + (1 - EARLIER_SHARE) * after
        total, counted, after = total + (later - tasks) * between, counted + later - tasks, before
    return tuple((total / counted).tolist())


def _lucks(record: AdaptiveRecord) -> Array:
    """Recent tasks' times over their estimates, in order of size.

    An estimate may not have known the load or the length, which a simulation does. So they are drawn in to the fit's
    own error.
    """
    points = [point for point in record.scorecard.history() if not (point.timed_out or point.loaded)]
    if not points:
        return np.ones(1)
    logs = np.sort(np.log([point.duration_seconds / point.estimate_seconds for point in points]))
    logs -= logs.mean()
    spread = record.luck.spread * (LUCK_UNDER_LOAD if record.crowding.usual >= 1 else 1)
    lucks: Array = np.exp(logs * spread / max(np.abs(logs).mean(), spread))
    return lucks


def _first_tokens(forecast: Forecast, rows: list[tuple[Workload, int | None]]) -> Array | None:
    """Each row's usual silence before its first output, where an LLM's samples have timed it."""
    silences = forecast.record.silences.get(0) or forecast.record.silences.get(1)
    if not (silences and silences.first.bands and isinstance(forecast.job.workload, LlmWorkload)):
        return None
    sizes = [max(workload.sizes["text_input_bytes"] / BYTES_PER_TOKEN - (cached or 0), 0) for workload, cached in rows]
    doublings, row_of = np.unique(np.ceil(np.log2(1 + np.array(sizes))), return_inverse=True)
    return np.array([silences.first.typical(2**each) for each in doublings.tolist()])[row_of]


def _seen_lengths(lengths: Lengths, budget: int | None) -> Array | None:
    """The recent lengths behind what an estimate would use for that budget."""
    learned, _ = lengths.for_budget(budget)
    for kind, each in lengths.learned.items():
        if each is learned:
            seen: Array = np.expm1(np.frombuffer(bytes(lengths.windows[kind].packed), "<f2").astype(float)).round()
            return seen
    return None


def _is_outside(record: AdaptiveRecord, amounts: Array) -> NDArray[np.bool_]:
    least, most = (np.array(each[: amounts.shape[1]]) for each in (record.extent.least, record.extent.most))
    outside: NDArray[np.bool_] = ((amounts > most * WELL_ABOVE) | (amounts < least * WELL_BELOW)).any(axis=1)
    return outside


def _evenly(rng: np.random.Generator, count: int) -> Array:
    """One draw from each of `count` equal parts of 0 to 1, shuffled. So no seed is lucky for all of a few jobs."""
    return (rng.permutation(count) + rng.random(count)) / max(count, 1)


def _drawn(values: Array, draws: Array) -> Array:
    return values.take((draws * len(values)).astype(np.intp))


def _padded(weights: Vector, layout: Layout) -> Array:
    return np.pad(np.array(weights), (0, len(layout.doubt_shares) - len(weights)))
