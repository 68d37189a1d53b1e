"""What an attempt saves and restores by itself: attached objects, and the global generators."""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from forktune.attaching import files, generators, kinds, shards
from forktune.attaching.files import OWN_STATE, Resume
from forktune.attaching.parts import Part, Start
from forktune.attaching.settings import Misfit
from forktune.checkpoints.integrity import checksum_of
from forktune.core.decisions import ShrinkPerturb
from forktune.core.errors import InvalidArgumentError, StorageError
from forktune.core.events import Checkpoint
from forktune.core.wording import count
from forktune.trial.state_digest import state_digest

if TYPE_CHECKING:
    from forktune.trial.attempt import RunningAttempt

# In the place of `state=`, at a report that has only attached objects to save.
_ONLY_ATTACHED = object()


class Together(NamedTuple):
    """As `state=`, what all ranks save at once, and only if a checkpoint is needed.

    Of the state that `make` returns, rank 0's is kept, with every rank's share of sharded tensors.
    """

    make: Callable[[], object]
    # Adds a framework's own files to the checkpoint's folder.
    write: Callable[[Path], object] = lambda _: None
    # The part whose `export` writes the state for `Study.save`.
    exporter: str = "parts.OwnState"


@dataclass(frozen=True)
class Capture:
    """Has the other ranks take their state dicts as rank 0 does, which may need them all."""


@dataclass(frozen=True)
class Write:
    """Has the other ranks add what they hold, and rank 0 does not, to its checkpoint."""

    ref: str
    first: files.Prints


class Progress:
    """The generators are restored where training begins: as `steps` does, or else on loading.

    So whatever an objective draws while it sets up, such as a split of its data, it draws again.
    """

    def __init__(self, attempt: "RunningAttempt") -> None:
        self._attempt = attempt
        self._parts: dict[str, Part] = {}
        # What an integration has to remember. It is that of the checkpoint, once that is loaded.
        self.extras: dict[str, Any] = {}
        # How an integration tells the rate of its framework's last update.
        self.read_rate: Callable[[], float | None] = lambda: None
        # The user's own loop shares the generators among all the trials that it has asked for.
        self.keeps_generators = not attempt.asked
        self._saved = Resume()
        self._saved_states: dict[str, Any] | None = None
        self._folder = Path()
        self._together: Together | None = None
        # On a further rank, between the two halves of a save: its state dicts, and its shards.
        self._captured: tuple[dict[str, Any], dict[str, Any]] = ({}, {})
        # The generators as loading began, and as `steps` did. One that never moved is not saved.
        self._baselines: dict[bool, dict[str, Any]] = {}
        self._began_at_steps = False
        self._seeded: dict[str, str] = {}
        self._displaced: dict[str, Any] = {}
        self._reported_positions: dict[str, object] = {}

    @property
    def learning_rate(self) -> float | None:
        """The rate of the last update that an optimizer made, if one is known."""
        rates = (part.learning_rate for part in self._parts.values())
        return next((rate for rate in rates if rate is not None), self.read_rate())

    @property
    def ranks_differ(self) -> bool:
        """Whether another number of ranks saved the checkpoint that was loaded."""
        return self._saved.ranks not in (None, self._attempt.ranks)

    @property
    def saved_params(self) -> Mapping[str, Any]:
        return self._saved.params

    @property
    def start(self) -> Start:
        """How this attempt differs from the one that saved the checkpoint that was loaded."""
        assignment = self._attempt.assignment
        mode = assignment.restart_mode
        return Start(
            assignment.start_step,
            self.changes_from(self._saved.params),
            assignment.horizon,
            self._saved.horizon,
            mode if isinstance(mode, ShrinkPerturb) else None,
            self.ranks_differ,
            self._is_new_rank,
        )

    def attach(self, objects: Mapping[str, object]) -> None:
        self._check_keywords(objects)
        parts = {keyword: kinds.part_for(keyword, each) for keyword, each in objects.items()}
        for part in parts.values():
            part.meet(parts)
        self._attempt.has_read.add("checkpoint")
        if checkpoint := self._attempt.assignment.checkpoint:
            self._restore(parts, checkpoint)
        self._parts |= parts
        self.keeps_generators = True
        self.note_start(at_steps=False)

    def load_state(self, checkpoint: Checkpoint) -> Any:
        """Return the `state=` that it holds, or with none what was attached, by keyword."""
        state = self._read(checkpoint)
        if not self._saved.parts:
            return state
        return state[OWN_STATE] if OWN_STATE in state else shards.whole(state, self._folder)

    def note_start(self, *, at_steps: bool) -> None:
        """Note a place where training may begin, and restore the generators if it did there."""
        if self._attempt.has_reported or not self.keeps_generators:
            return
        now, saved = generators.capture(), self._saved
        self._baselines.setdefault(at_steps, now)
        self._began_at_steps = at_steps
        if self._parts or self._attempt.comes_from_a_script:
            self._seeded = generators.prints_of(now | self._displaced)
        if (states := saved.generators) and saved.began_at_steps == at_steps:
            if self._is_new_rank:  # It takes rank 0's only where the ranks were seeded alike.
                alike = dict(saved.seeded.items() & self._seeded.items())
                states = {name: states[name] for name in states if name in alike}
            self._displaced = {k: now[k] for k in states if k in now} | self._displaced
            generators.restore(states)

    def through(self, steps: Iterator[int]) -> Iterator[int]:
        self.note_start(at_steps=True)
        self._saved_states = None
        for step in steps:
            self._require_schedules_as_reported()
            yield step

    def at_report(self, state: object) -> object:
        """Return what stands for all that this report can save, or None if there is nothing."""
        if self.ranks_differ and not self._attempt.has_reported:
            self._allow_for_other_ranks()
        self._together = state if isinstance(state, Together) else None
        if self._together:  # The other ranks wait for rank 0 only inside a report.
            self._attempt.saves_at_end = False
        if not self._parts:
            return state
        self._saved_states, self._reported_positions = None, self._positions()
        return _ONLY_ATTACHED if state is None else state

    def save(self, state: object) -> None:
        """Add `state` and the attached objects to the checkpoint of the next report."""
        attempt = self._attempt
        if self._parts or self._together:
            attempt.instruct_ranks(Capture())
        captured, made, tensors = self._capture()
        if (state := self._joined(captured, made if self._together else state)) is None:
            return
        attempt.saver.add_state(state, tensors)
        if (trailer := files.trailer(self._resume())) and (checkpoint := attempt.saver.pending):
            if attempt.ranks > 1:
                attempt.instruct_ranks(Write(checkpoint.ref, files.prints_of(captured)))
            attempt.saver.checksums = self._write(checkpoint.ref, trailer, tensors)
            attempt.instruct_ranks(None)

    def embed(self, state: object) -> tuple[Checkpoint, bytes] | None:
        """As `Saver.embed`. None means that it needs a folder."""
        saver = self._attempt.saver
        if self._attempt.ranks > 1 or self._together or not saver.can_embed:
            return None
        captured, _, tensors = self._capture()
        if tensors:
            return None
        return saver.embed(self._joined(captured, state), files.trailer(self._resume()))

    def digest_now(self, state: object) -> str | None:
        """Return the digest that a save would have now. None where that takes other ranks."""
        if self._attempt.ranks > 1 or self._together:
            return None
        captured, _, tensors = self._capture()
        return None if tensors else state_digest(self._joined(captured, state))

    def follow(self, instruction: Capture | Write) -> None:
        """On a further rank, do its share of a save."""
        if isinstance(instruction, Capture):
            captured, _, tensors = self._capture()
            self._captured = (captured, tensors)
            return
        resume, (captured, tensors), self._captured = self._resume(), self._captured, ({}, {})
        resume.keep_differences(captured, instruction.first)
        with self._attempt.storage_errors_unwind():
            self._write(instruction.ref, files.trailer(resume), tensors)

    def changes_from(self, donor: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """Return the donor's value and the own, of each parameter in which they differ."""
        own = self._attempt.params
        return {k: (donor[k], own[k]) for k in donor if k in own and own[k] != donor[k]}

    def refuse(
        self,
        name: str,
        misfit: Misfit,
        donor: Mapping[str, Any],
        settings: Set[float] = frozenset(),
    ) -> NoReturn:
        """Blame what a fork changed for a checkpoint that does not fit, or else the objective."""
        cause = f"in {name}, {misfit}"
        if changes := self.changes_from(donor):
            self._attempt.does_not_fit(misfit.culprits(changes, settings), cause)
        raise InvalidArgumentError(
            f"The checkpoint does not fit what was built: {cause}. Build the same objects from "
            "the same parameters each time, and seed whatever is random in them."
        ) from None

    def close(self) -> None:
        """Put the process's own generators back, or later trials would repeat the same draws."""
        generators.restore(self._displaced)

    @property
    def _is_new_rank(self) -> bool:
        return self._attempt.rank >= (self._saved.ranks or self._attempt.ranks)

    def _allow_for_other_ranks(self) -> None:
        """They train on other batches, which the rehearsal would take for state that was lost."""
        attempt, saved_on = self._attempt, count(self._saved.ranks or 1, "rank")
        change = f"it was saved on {saved_on} and now has {attempt.ranks}"
        if attempt.assignment.side_run_until is not None:
            attempt.give_up(f"{change}.")
            attempt.leave()
        attempt.witness.withdraw()
        if not attempt.rank:
            attempt.link.warn(
                "resume-differs",
                f"A resumed trial differs from one that never stopped: {change}. Its weights and "
                "moments are as saved, and its batches and random draws may not be.",
            )

    def _check_keywords(self, objects: Mapping[str, object]) -> None:
        if not objects:
            raise InvalidArgumentError(
                "trial.attach needs objects, by keyword: trial.attach(model=model, optimizer=opt)."
            )
        if self._attempt.has_reported:
            raise InvalidArgumentError(
                "trial.attach comes before the first report, or a resumed trial would not get "
                "there. Build all that training will need before the loop, and attach it."
            )
        for keyword in objects:
            if keyword in self._parts or keyword == OWN_STATE or not keyword.isidentifier():
                raise InvalidArgumentError(
                    f"trial.attach cannot take the keyword {keyword!r}. Each is a Python name that "
                    f"is used once, and {OWN_STATE!r} stands for the state= of a report."
                )

    def _read(self, checkpoint: Checkpoint) -> Any:
        """Return its state, which is read only once for all calls of `attach`."""
        if self._saved_states is not None:
            return self._saved_states
        attempt = self._attempt
        state = attempt.load_state(checkpoint)
        with attempt.storage_errors_unwind():
            self._folder = attempt.saver.store.fetch(checkpoint.ref)
        self._saved = files.read(self._folder, attempt.rank) or Resume()
        self.extras = self._saved.extras | self.extras
        if self._saved.parts:
            state = self._saved.with_differences(state)
        state = shards.located(state, self._folder)
        self._saved_states = state if self._saved.parts else None
        return state

    def _restore(self, parts: dict[str, Part], checkpoint: Checkpoint) -> None:
        states, saved, attempt = self._read(checkpoint), self._saved, self._attempt
        if not saved.parts:
            raise InvalidArgumentError(
                f"Trial {attempt.assignment.number} carries on from a checkpoint that was saved "
                "with state= alone, so trial.attach cannot restore it. Finish this study with "
                "trial.load_state(), or start a new one."
            )
        start = self.start
        for keyword, part in parts.items():
            with self._fitting(keyword, parts):
                if saved.parts.get(keyword, [None])[0] != kinds.name_of(part):
                    raise Misfit("no such object was saved")
                part.restore(states[keyword], saved.parts[keyword][1], start)
        for keyword, part in parts.items():
            with self._fitting(keyword, parts):
                part.settle(saved.parts[keyword][1], start)
        if any(part.has_weights for part in parts.values()):
            attempt.has_read.add("restart_mode")

    @contextmanager
    def _fitting(self, keyword: str, parts: dict[str, Part]) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            settings = {value for part in (self._parts | parts).values() for value in part.settings}
            self.refuse(keyword, misfit, self._saved.params, settings)

    def _capture(self) -> tuple[dict[str, Any], object, dict[str, Any]]:
        """Return the state dicts, an integration's state, and the sharded tensors of both."""
        states = {keyword: part.capture() for keyword, part in self._parts.items()}
        made = {OWN_STATE: self._together.make()} if self._together else {}
        states, tensors = shards.split(states | made)
        if tensors and self._attempt.ranks != shards.world_size():
            raise InvalidArgumentError(
                "A sharded model is saved by all of its ranks, so they must share one trial. Get "
                "it from forktune.current_trial(), and tune the script as a command."
            )
        return states, states.pop(OWN_STATE, None), tensors

    def _joined(self, captured: dict[str, Any], state: object) -> object:
        if not captured:
            return state
        return (
            captured if state is None or state is _ONLY_ATTACHED else captured | {OWN_STATE: state}
        )

    def _resume(self) -> Resume:
        return Resume(
            generators=self._moved_generators() if self.keeps_generators else {},
            began_at_steps=self._began_at_steps,
            seeded=self._seeded,
            ranks=self._attempt.ranks,
            params=dict(self._attempt.params),
            horizon=self._attempt.assignment.horizon,
            parts={key: (kinds.name_of(part), part.notes()) for key, part in self._parts.items()},
            extras=self.extras,
            exporter=self._together.exporter if self._together else None,
        )

    def _moved_generators(self) -> dict[str, Any]:
        if not self._baselines:  # It never loads, so nothing would be restored.
            return {}
        now = generators.capture()
        moved = {k for each in self._baselines.values() for k in generators.changed(now, each)}
        return {name: now[name] for name in now if name in moved or name in self._saved.generators}

    def _write(self, ref: str, trailer: bytes, tensors: dict[str, Any]) -> dict[str, int]:
        """Write this rank's share, and return the checksums of all the ranks' shards."""
        store = self._attempt.saver.store
        try:
            files.append(folder := store.folder(ref), self._attempt.rank, trailer)
            if self._together:
                self._together.write(folder)
            if not tensors:
                return {}
            from forktune.attaching import torch_shards

            return torch_shards.write(tensors, folder, checksum_of, sync=store.durable)
        except OSError as error:
            store.blame_a_full_disk(error)
            raise StorageError(f"Cannot write a checkpoint in {store.root}: {error}.") from error
        except Exception as error:
            store.blame_a_full_disk(error)
            raise

    def _positions(self) -> dict[str, object]:
        return {keyword: part.position for keyword, part in self._parts.items()}

    def _require_schedules_as_reported(self) -> None:
        reported, self._reported_positions = self._reported_positions, {}
        for keyword, position in reported.items():
            if self._parts[keyword].position != position:
                raise InvalidArgumentError(
                    f"{keyword}.step() comes after trial.report, so a paused trial would miss "
                    "it. Move it up: the report comes last in the loop."
                )
