"""Other ways to predict a duration. Each object serves one record. Needs the extra `benchmark`.

A *job* here has a `workload` and `conditions`. On busy servers it also has the input tokens of those in flight.
"""

import math
import statistics
from collections import deque

import lightgbm
import numpy as np
from river import conf, linear_model

from tasktime.domain.workload import output_length
from tasktime.settings import Settings, task_types_of

TASK_TYPES = task_types_of(Settings())


def initial_terms(job):
    """Each term's seconds under the initial coefficients, which also scales the features."""
    definition = TASK_TYPES[job.workload.task_type]
    values = definition.values(job.workload, output_length(job.workload, 256), job.conditions.model_switched)
    amounts = definition.amounts(values)
    return [(term.initial or 1) * x for term, x in zip(definition.public, amounts, strict=False)]


class River:
    """Bayesian linear regression, with the upper end of a 98% jackknife interval as the deadline."""

    def __init__(self):
        self.model = conf.RegressionJackknife(linear_model.BayesianLinearRegression(), confidence_level=0.98)

    def estimate(self, job):
        return self.model.predict_one(dict(enumerate(initial_terms(job))))

    def deadline(self, job):
        return self.model.predict_one(dict(enumerate(initial_terms(job))), with_interval=True).upper

    def learn(self, job, seconds):
        self.model.learn_one(dict(enumerate(initial_terms(job))), seconds)


class LightGbm:
    """Quantile trees with llm-d's settings on the last 500 rows, refitted every 10 to 100."""

    rows_kept = 500

    def __init__(self):
        self.rows, self.seen, self.refit_at, self.models = deque(maxlen=self.rows_kept), 0, 10, {}

    def inputs(self, job):
        return initial_terms(job)

    def unit(self, job):
        return 1

    def estimate(self, job):
        if self.models:
            return self._predict(0.5, job)
        return statistics.median(y for _, y in self.rows) * self.unit(job) if self.rows else sum(initial_terms(job))

    def deadline(self, job):
        return self._predict(0.99, job) if self.models else 2 * sum(initial_terms(job))

    def learn(self, job, seconds):
        self.rows.append((self.inputs(job), seconds / self.unit(job)))
        self.seen += 1
        if self.seen == self.refit_at:
            self.refit_at += min(max(self.seen // 5, 10), 100)
            x, y = map(np.array, zip(*self.rows, strict=True))
            trees = {"objective": "quantile", "max_depth": 6, "learning_rate": 0.05, "min_data_in_leaf": 20}
            quiet = {"verbose": -1, "num_threads": 1}
            self.models = {
                q: lightgbm.train(trees | quiet | {"alpha": q}, lightgbm.Dataset(x, y), 200) for q in (0.5, 0.99)
            }

    def _predict(self, quantile, job):
        return float(self.models[quantile].predict([self.inputs(job)], num_threads=1)[0]) * self.unit(job)


class LightGbmWithLoad(LightGbm):
    """The same trees for seconds per unit of work, with llm-d's kind of inputs, on the last 2,000 rows."""

    rows_kept = 2000

    def inputs(self, job):
        sizes, conditions = job.workload.sizes, job.conditions
        cached_share = (conditions.cached_tokens or 0) / (sizes.get("input_tokens") or 1)
        known = [sizes.get(name, 0) for name in TASK_TYPES[job.workload.task_type].sizes]
        return [*known, conditions.in_flight or 0, job.tokens_in_flight, cached_share]

    def unit(self, job):
        return _work(job)


class RecentMean:
    """A worker's mean seconds per unit of work over its last 20 rows, as LiteLLM and AI Horde rate one."""

    def __init__(self):
        self.rates = {}

    def estimate(self, job):
        rates = self.rates.get(job.worker)
        return statistics.fmean(rates) * _work(job) if rates else sum(initial_terms(job))

    def deadline(self, job):
        return 2 * self.estimate(job)

    def learn(self, job, seconds):
        self.rates.setdefault(job.worker, deque(maxlen=20)).append(seconds / _work(job))


def _work(job):
    """Output tokens, or the product of the sizes."""
    if job.workload.task_type == "llm":
        return max(output_length(job.workload, 1), 1)
    return math.prod(job.workload.sizes.values()) or 1


PEERS = {"river": River, "lightgbm": LightGbm, "recent_mean": RecentMean}
SERVING_PEERS = {"lightgbm": LightGbmWithLoad, "recent_mean": RecentMean}
