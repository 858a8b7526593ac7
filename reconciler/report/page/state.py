"""The daemon's state, as the page needs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from reconciler.model.change import Change
from reconciler.model.report import Report


@dataclass(frozen=True, slots=True)
class RecentChange:
    time: datetime
    cluster: str
    change: Change


@dataclass(frozen=True, slots=True)
class FleetState:
    report: Report
    recent: Sequence[RecentChange] = ()  # Newest first.
    first_seen: datetime | None = None  # When `report.revision` was first fetched.
    # For earlier commits: when a later one was first fetched.
    outdated: Mapping[str, datetime] = field(default_factory=dict)
