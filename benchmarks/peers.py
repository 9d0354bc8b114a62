"""Three other ways to predict a duration. Each object serves one record. Needs the extra `benchmark`."""

import statistics
from collections import deque

import lightgbm
import numpy as np
from river import conf, linear_model

from tasktime.domain.task_types import TASK_TYPES


def initial_terms(workload):
    """Each term's seconds under the initial coefficients, which also scales the features."""
    features = workload._features(workload._length(256))
    return [term.initial * x for term, x in zip(TASK_TYPES[workload.task_type].terms, features, strict=False)]


class River:
    """Bayesian linear regression, with the upper end of a 98% jackknife interval as the deadline."""

    def __init__(self):
        self.model = conf.RegressionJackknife(linear_model.BayesianLinearRegression(), confidence_level=0.98)

    def estimate(self, workload):
        return self.model.predict_one(dict(enumerate(initial_terms(workload))))

    def deadline(self, workload):
        return self.model.predict_one(dict(enumerate(initial_terms(workload))), with_interval=True).upper

    def learn(self, workload, seconds):
        self.model.learn_one(dict(enumerate(initial_terms(workload))), seconds)


class LightGbm:
    """Quantile trees with llm-d's settings on the last 500 rows, refitted every 10 to 100."""

    def __init__(self):
        self.rows, self.seen, self.refit_at, self.models = deque(maxlen=500), 0, 10, {}

    def estimate(self, workload):
        if self.models:
            return self._predict(0.5, workload)
        return statistics.median(y for _, y in self.rows) if self.rows else sum(initial_terms(workload))

    def deadline(self, workload):
        return self._predict(0.99, workload) if self.models else 2 * sum(initial_terms(workload))

    def learn(self, workload, seconds):
        self.rows.append((initial_terms(workload), seconds))
        self.seen += 1
        if self.seen == self.refit_at:
            self.refit_at += min(max(self.seen // 5, 10), 100)
            x, y = map(np.array, zip(*self.rows, strict=True))
            trees = {"objective": "quantile", "max_depth": 6, "learning_rate": 0.05, "min_data_in_leaf": 20}
            quiet = {"verbose": -1, "num_threads": 1}
            self.models = {
                q: lightgbm.train(trees | quiet | {"alpha": q}, lightgbm.Dataset(x, y), 200) for q in (0.5, 0.99)
            }

    def _predict(self, quantile, workload):
        return float(self.models[quantile].predict([initial_terms(workload)], num_threads=1)[0])


class RecentMean:
    """Mean seconds per output token or pixel-step over the last 20 rows, as LiteLLM and AI Horde rate a worker."""

    def __init__(self):
        self.rates = deque(maxlen=20)

    def estimate(self, workload):
        return statistics.fmean(self.rates) * _work(workload) if self.rates else sum(initial_terms(workload))

    def deadline(self, workload):
        return 2 * self.estimate(workload)

    def learn(self, workload, seconds):
        self.rates.append(seconds / _work(workload))


def _work(workload):
    return max(workload._length(1) or workload._features(0)[1] * (workload.task_type != "llm"), 1)


PEERS = {"river": River, "lightgbm": LightGbm, "recent_mean": RecentMean}
