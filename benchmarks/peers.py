"""Three other ways to predict a duration. Each object serves one record. Needs the extra `benchmark`."""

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
    amounts = definition.amounts(job.workload, output_length(job.workload, 256), job.conditions.model_switched)
    return [term.initial * x for term, x in zip(definition.linear, amounts, strict=False)]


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

    def __init__(self):
        self.rows, self.seen, self.refit_at, self.models = deque(maxlen=500), 0, 10, {}

    def estimate(self, job):
        if self.models:
            return self._predict(0.5, job)
        return statistics.median(y for _, y in self.rows) if self.rows else sum(initial_terms(job))

    def deadline(self, job):
        return self._predict(0.99, job) if self.models else 2 * sum(initial_terms(job))

    def learn(self, job, seconds):
        self.rows.append((initial_terms(job), seconds))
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
        return float(self.models[quantile].predict([initial_terms(job)], num_threads=1)[0])


class RecentMean:
    """Mean seconds per output token or pixel-step over the last 20 rows, as LiteLLM and AI Horde rate a worker."""

    def __init__(self):
        self.rates = deque(maxlen=20)

    def estimate(self, job):
        return statistics.fmean(self.rates) * _work(job) if self.rates else sum(initial_terms(job))

    def deadline(self, job):
        return 2 * self.estimate(job)

    def learn(self, job, seconds):
        self.rates.append(seconds / _work(job))


def _work(job):
    return max(
        output_length(job.workload, 1) if job.workload.task_type == "llm" else math.prod(job.workload.sizes.values()), 1
    )


PEERS = {"river": River, "lightgbm": LightGbm, "recent_mean": RecentMean}
