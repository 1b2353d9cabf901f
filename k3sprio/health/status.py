"""The `health` section of the status. Keys are only ever added."""

from typing import TypedDict


class ConditionStatus(TypedDict):
    type: str
    status: str  # True, False, Unknown; all but False are problems
    reason: str
    message: str
    source: str  # a monitor's, or `node` for one that something else wrote
    since_at: float  # Unix time
    expires_at: float | None


class ProblemStatus(TypedDict):
    """The latest match of a temporary rule."""

    at: float
    source: str
    reason: str
    message: str
    count: int  # since the service started


class RemedyStatus(TypedDict):
    action: str
    condition: str
    state: str  # idle, waiting, active, overridden, done, failed
    message: str
    dry_run: bool


class MonitorStatus(TypedDict):
    source: str
    plugin: str
    file: str
    state: str  # running, failed
    message: str


class HealthStatus(TypedDict):
    summary: str
    conditions: list[ConditionStatus]
    problems: list[ProblemStatus]  # newest first
    remedies: list[RemedyStatus]
    monitors: list[MonitorStatus]
    notices: list[str]
