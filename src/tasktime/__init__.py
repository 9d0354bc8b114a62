"""Learn how long AI tasks take on each GPU; get estimates, queue priorities and deadlines."""

from tasktime.domain.answers import Basis, Deadline, Estimate, Placement, Quote, RecordSummary, WorkerSummary
from tasktime.domain.candidate import Candidate
from tasktime.domain.conditions import Conditions
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.workload import LlmWorkload, SdWorkload, VideoWorkload, Workload
from tasktime.estimation.estimator import Estimator
from tasktime.estimation.traffic import Traffic
from tasktime.measuring.arguments import measure
from tasktime.settings import Settings
from tasktime.task_types.task_type import TaskType

__all__ = [
    "Basis",
    "Candidate",
    "Conditions",
    "Deadline",
    "Estimate",
    "Estimator",
    "Gpu",
    "InvalidInput",
    "LlmWorkload",
    "Model",
    "Placement",
    "Quote",
    "RecordSummary",
    "SdWorkload",
    "Settings",
    "TaskType",
    "Traffic",
    "VideoWorkload",
    "WorkerSummary",
    "Workload",
    "measure",
]
