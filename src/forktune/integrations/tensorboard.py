"""A study's curves, in TensorBoard."""

import io
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from forktune.core import checks
from forktune.core.extras import needs_extra
from forktune.core.result import FrozenTrial, Result
from forktune.core.settings import INSTANCE
from forktune.integrations._tracking import numbered, scalars_of, tracked
from forktune.running.listeners import Event
from forktune.storage import absolute_path
from forktune.study import Study

with needs_extra("tensorboard", "The TensorBoard listener"):
    from tensorboard.compat.proto import event_pb2, summary_pb2
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb
    from tensorboard.summary.writer.record_writer import RecordWriter

__all__ = ["TensorBoardListener"]


class TensorBoardListener:
    """Writes each trial of `study` as a run under `logdir`, for `run(listeners=[...])`.

    A child's run begins with what its ancestors reported, so it shows the whole history of its
    weights. A fan shows its aggregate. Give each study a folder of its own.
    """

    def __init__(self, study: Study, logdir: str | os.PathLike[str]) -> None:
        if not isinstance(study, Study):
            raise checks.refuse("study", "a forktune.Study", study)
        self._study = study
        self._logdir = absolute_path("logdir", logdir)
        self._logdir.mkdir(parents=True, exist_ok=True)
        self._ordered = study.unit != INSTANCE
        # For each trial met so far, the kind of event that adds a point to its curve.
        self._curve_kind: dict[int, str] = {}
        self._instances: Counter[int] = Counter()

    def __call__(self, event: Event) -> None:
        if event.kind == "started":
            self._append(event.trial, self._opening(event))
        elif event.kind == self._curve_kind.get(event.trial):
            scalars = _scalars(event.values, event.metrics, event.params)
            self._append(event.trial, [_point(self._step(event.trial, event.step), scalars)])
        elif event.kind in ("paused", "ended") and event.values:
            self._append(event.trial, _closing(event.step, *tracked(self._study, event.trial)))

    def _opening(self, event: Event) -> Iterator[Any]:
        if event.trial not in self._curve_kind:
            lineage = self._study.lineage(event.trial)
            is_fan = len(lineage[-1].replicate_reports) > 1
            self._curve_kind[event.trial] = "aggregated" if is_fan else "reported"
            yield _record(file_version="brain.Event:2")
            yield _restart(0)
            for step, scalars in _history(lineage):
                yield _point(self._step(event.trial, step), scalars)
        if self._ordered and self._curve_kind[event.trial] == "reported":
            yield _restart(event.step + 1)

    def _step(self, trial: int, step: int) -> int:
        """Return a report's x. Instances are counted, as TensorBoard drops a step back."""
        if self._ordered:
            return step
        self._instances[trial] += 1
        return self._instances[trial]

    def _append(self, trial: int, records: Iterable[Any]) -> None:
        """Append to the trial's file in one write, so that a record is never torn."""
        writer = RecordWriter(buffer := io.BytesIO())
        for record in records:
            writer.write(record.SerializeToString())
        folder = self._logdir / f"trial-{trial:04d}"
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "events.out.tfevents.forktune").open("ab") as file:
            file.write(buffer.getvalue())


def _history(lineage: Sequence[FrozenTrial]) -> list[tuple[int, dict[str, float]]]:
    """Return the reports that led to the last trial's weights: each donor's up to the fork."""
    points, limit = {}, float("inf")
    for trial in reversed(lineage):
        for step, value in trial.reports.items():
            if step <= limit:
                values = value if isinstance(value, tuple) else (value,)
                points[step] = _scalars(values, trial.metrics.get(step, {}), trial.params)
        if not (limit := trial.start_step):
            break
    return sorted(points.items())


def _scalars(
    values: Sequence[float] | None, metrics: Mapping[str, float], params: Mapping[str, Any]
) -> dict[str, float]:
    numeric = {name: value for name, value in params.items() if type(value) in (int, float)}
    return {
        **numbered("value", values or ()),
        **{f"metrics/{name}": value for name, value in metrics.items()},
        **{f"params/{name}": value for name, value in numeric.items()},
    }


def _closing(step: int, trial: FrozenTrial, result: Result) -> Iterator[Any]:
    """Return the result and the parameters, for the HParams table."""
    yield _point(step, scalars_of(result))
    shown = {
        name: value if isinstance(value, int | float) else str(value)
        for name, value in trial.params.items()
    }
    yield _record(step=step, summary=hparams_pb(shown, trial_id=f"trial-{trial.number:04d}"))


def _point(step: int, scalars: Mapping[str, float]) -> Any:
    values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
    return _record(step=step, summary=summary_pb2.Summary(value=values))


def _restart(step: int) -> Any:
    """Has TensorBoard forget what the file holds from `step` on, which is about to be repeated."""
    return _record(step=step, session_log={"status": event_pb2.SessionLog.START})


def _record(**fields: Any) -> Any:
    return event_pb2.Event(wall_time=time.time(), **fields)
