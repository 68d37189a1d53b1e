"""Hugging Face's `Trainer`. A step is an epoch if it evaluates by epoch, and else an update."""

import json
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from forktune.core import checks
from forktune.core.decisions import ShrinkPerturb
from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.integrations._reporting import Monitor, Reporter, changed, monitored
from forktune.trial import Files, Together, Trial

with needs_extra("transformers", "The Transformers integration"):
    import torch
    from transformers import Trainer, TrainerCallback, set_seed
    from transformers.trainer_callback import ExportableState

    from forktune.attaching import torch_schedules
    from forktune.attaching.torch_tensors import shapes_in
    from forktune.integrations._trainer_shards import EXPORTER, ShardedState, is_sharded

__all__ = ["train"]

# What a checkpoint holds besides the Trainer's own files.
_OURS = "forktune.pt"
_TRAINER_STATE = "trainer_state.json"
# The defaults of `TrainingArguments`.
_DEFAULT_EPOCHS, _DEFAULT_SEED = 3.0, 42


def train(trial: Trial, trainer: Any, *, monitor: Monitor | None = None, **options: Any) -> None:
    """Run `trainer.train` for a trial that can be pruned, paused, resumed and forked.

    Build the `Trainer` anew from the trial's parameters. At each evaluation it reports the metric
    `monitor`, by default `metric_for_best_model` or else the loss. It trains to the horizon, with
    the trial's seed, unless its arguments have a length or a seed of their own. A fork keeps the
    donor's weights, moments and place in the data, and has its own rate, decay and schedule. A
    checkpoint is the `Trainer`'s usual folder, which `from_pretrained` reads, and none is written
    to `output_dir`. Under FSDP it holds shards, which `Study.save` makes whole.
    """
    reporter = Reporter(trial)
    _check(reporter, trainer, options)
    args = trainer.args
    tuning = _Tuning(reporter, trainer, monitor or _default_monitor(reporter, args))
    with ExitStack() as stack:
        own_saving = {"save_strategy": type(args.save_strategy)("no"), "save_only_model": False}
        stack.enter_context(changed(args, **own_saving, **_length(trial, args)))
        stack.enter_context(changed(trainer, **tuning.overrides()))
        stack.enter_context(changed(trainer.callback_handler, on_save=_tell_nobody))
        trainer.add_callback(tuning)
        stack.callback(trainer.remove_callback, tuning)
        if trial.checkpoint:
            options["resume_from_checkpoint"] = stack.enter_context(
                tuning.resuming(trial.checkpoint)
            )
        if (seed := tuning.seed()) != args.seed:
            stack.enter_context(changed(args, seed=seed))
            set_seed(seed)
        with suppress(_NothingLeft):
            trainer.train(**options)
        reporter.end(trained_since=tuning.reported_at != trainer.state.global_step)


def _check(reporter: Reporter, trainer: Any, options: dict[str, Any]) -> None:
    if not isinstance(trainer, Trainer):
        raise checks.refuse("trainer", "a transformers.Trainer", trainer)
    args = trainer.args
    if args.eval_strategy == "no":
        raise InvalidArgumentError(
            'The Trainer never evaluates, so it has no score. Set eval_strategy="epoch" or "steps".'
        )
    layout = getattr(getattr(trainer.model, "config", None), "distributed_config", None)
    refused = {
        "auto_find_batch_size": args.auto_find_batch_size,
        "DeepSpeed": trainer.is_deepspeed_enabled,
        "FSDP on XLA": trainer.is_fsdp_xla_enabled,
        "pipeline parallelism": getattr(layout, "pp_size", 1) > 1,
        "resume_from_checkpoint": options.get("resume_from_checkpoint"),
        "restore_callback_states_from_checkpoint": args.restore_callback_states_from_checkpoint,
    }
    for name in filter(refused.get, refused):
        raise InvalidArgumentError(f"A trial cannot be resumed or forked with {name}. Drop it.")
    if trainer.is_fsdp_enabled and not trainer.accelerator.is_fsdp2:
        raise InvalidArgumentError(
            'A trial cannot be resumed or forked with FSDP1. Pass fsdp_config={"version": 2}.'
        )
    if trainer.state.global_step:
        raise InvalidArgumentError("This Trainer has trained already. Build it in the objective.")
    if args.load_best_model_at_end:
        reporter.attempt.link.warn(
            "load-best-ignored",
            "load_best_model_at_end has no effect, since the study keeps the checkpoints. For the "
            'weights of the best evaluation, pass score="best" to forktune.Study.',
        )


def _length(trial: Trial, args: Any) -> dict[str, int]:
    """Return the argument that has it train to the horizon, unless the user has set a length."""
    epochs = args.num_train_epochs  # The default is a float, and a user's 3 is not.
    is_default = (epochs, type(epochs)) == (_DEFAULT_EPOCHS, float)
    if (
        not trial.horizon
        or args.max_steps > 0
        or not is_default
        or _is_drawn(trial, "epoch", epochs)
    ):
        return {}
    return {"num_train_epochs" if args.eval_strategy == "epoch" else "max_steps": trial.horizon}


def _is_drawn(trial: Trial, word: str, value: float) -> bool:
    return any(word in name.lower() and drawn == value for name, drawn in trial.params.items())


def _default_monitor(reporter: Reporter, args: Any) -> str:
    """Return the metric that the arguments name, or else the loss, if the study ranks it so."""
    named = "eval_" + (args.metric_for_best_model or "loss").removeprefix("eval_")
    named_is_maximized = bool(args.metric_for_best_model and args.greater_is_better)
    maximizes = reporter.trial.directions[0] == "maximize"
    if named_is_maximized == maximizes or not reporter.attempt.assignment.study_uid:
        return named
    if maximizes:
        raise InvalidArgumentError(
            f"The study maximizes, and less is better in {named}. Name the metric to maximize, "
            'with monitor= or metric_for_best_model, or pass direction="minimize" to the study.'
        )
    reporter.attempt.link.warn(
        "monitor-assumed",
        f"The study minimizes, so trials are ranked by eval_loss, and not by {named}. For that, "
        'give the study direction="maximize". Or pass monitor="eval_loss" to say that it is meant.',
    )
    return "eval_loss"


def _tell_nobody(args: Any, state: Any, control: Any, **_: Any) -> Any:
    """Stands for the callbacks' `on_save`, which would look for a folder in `output_dir`."""
    control.should_save = False
    return control


class _NothingLeft(Exception):
    """The checkpoint is at the end of training, where a `Trainer` would take one more step."""


class _Tuning(TrainerCallback):  # type: ignore[misc]
    def __init__(self, reporter: Reporter, trainer: Any, monitor: Monitor) -> None:
        self._reporter, self._trial, self._trainer = reporter, reporter.trial, trainer
        self._monitor = monitor
        self._by_epoch = trainer.args.eval_strategy == "epoch"
        self._metrics: dict[str, float] = {}
        self._setup: torch_schedules.Setup | None = None
        self._saved: dict[str, Any] = {}
        self._stretch = 1.0
        self._is_sharded = is_sharded(trainer)
        self._shards: ShardedState | None = None
        self.reported_at = 0

    def overrides(self) -> dict[str, Callable[..., None]]:
        """Return the methods of the `Trainer` to replace. No callback runs at these moments."""
        ours: dict[str, Callable[..., None]] = {
            "_save_checkpoint": self._report,
            "_load_from_checkpoint": self._load_weights,
            "_load_optimizer_and_scheduler": self._load_optimizer,
        }
        return {name: partial(own, getattr(self._trainer, name)) for name, own in ours.items()}

    def seed(self) -> int:
        """Return the lineage's. With the default, all replicates would be the same run."""
        given = self._trainer.args.seed
        if given != _DEFAULT_SEED or _is_drawn(self._trial, "seed", given):
            return int(given)
        return int(self._saved.get("seed", given) if self._saved else self._trial.seed)

    @contextmanager
    def resuming(self, checkpoint: str) -> Iterator[str]:
        """Yield a view of the checkpoint in which the count of updates is this trial's own."""
        source, args = Path(checkpoint), self._trainer.args
        self._saved = torch.load(source / _OURS, "cpu", weights_only=False)
        if self._is_sharded and not self._saved.get("is_sharded"):
            raise InvalidArgumentError(
                f"Trial {self._trial.number}'s checkpoint is of a model that was not sharded, and "
                "a sharded Trainer cannot load that. Resume it as it was, or start a new study."
            )
        state = json.loads((source / _TRAINER_STATE).read_bytes())
        if self._by_epoch and args.max_steps <= 0:  # The batch size may be another.
            batches = len(self._trainer.get_train_dataloader())
            updates = round(state["epoch"] * math.ceil(batches / args.gradient_accumulation_steps))
            self._stretch, state["global_step"] = updates / state["global_step"], updates
        state["train_batch_size"] = args.train_batch_size
        with tempfile.TemporaryDirectory(prefix="forktune-") as folder:
            Path(folder, _TRAINER_STATE).write_text(json.dumps(state))
            for path in source.iterdir():
                if path.name != _TRAINER_STATE:
                    Path(folder, path.name).symlink_to(path)
            yield folder

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.reported_at = state.global_step
        self._setup = self._setup or self._current_setup()
        if self._is_sharded:
            self._shards = self._shards or ShardedState(self._reporter, self._trainer)
        applied = torch_schedules.AppliedRate(self._trainer.optimizer)
        self._reporter.attempt.progress.read_rate = applied.read
        state.compute_steps(args, state.max_steps)
        length, unit = (
            (state.num_train_epochs, "epochs") if self._by_epoch else (state.max_steps, "steps")
        )
        if self._trial.horizon and length > self._trial.horizon and self._is_in_a_study:
            raise InvalidArgumentError(
                f"The Trainer would train for {length:,} {unit}, and the study's horizon is "
                f"{self._trial.horizon:,}. With eval_strategy={args.eval_strategy.value!r} the "
                f"horizon counts {unit}. Change one of the three."
            )
        stopped_early = self._saved.get("stopped_early") and not self._reporter.is_forked
        if state.global_step >= state.max_steps or stopped_early:
            raise _NothingLeft
        # Such as the patience of early stopping. The Trainer would take the donor's settings too.
        for each in self._trainer.callback_handler.callbacks if self._saved else ():
            found = state.stateful_callbacks.get(type(each).__name__)
            if isinstance(each, ExportableState) and isinstance(found, dict):
                vars(each).update(found.get("attributes", {}))

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        if state.global_step > self.reported_at and self._trainer.is_in_train:
            self._metrics |= {k: v for k, v in metrics.items() if isinstance(v, int | float)}
            # By then, every data set is evaluated and a plateau's scheduler has stepped.
            control.should_save = True

    @property
    def _is_in_a_study(self) -> bool:
        return bool(self._reporter.attempt.assignment.study_uid)

    def _report(self, save: Callable[..., None], *arguments: Any, **options: Any) -> None:
        trainer, (metrics, self._metrics) = self._trainer, (self._metrics, {})
        if not metrics:
            return
        self.reported_at = trainer.state.global_step
        step = math.ceil(trainer.state.epoch - 1e-9) if self._by_epoch else self.reported_at
        write = partial(self._write, partial(save, *arguments, **options))
        value = monitored(metrics, self._monitor)
        files: Files | Together | None = None
        if self._is_sharded and self._shards:
            files = Together(self._shards.capture, write, EXPORTER)
        elif trainer.args.world_size == 1:
            files = Files(write)
        else:  # All ranks take part, and only rank 0 would be asked.
            with self._trial.checkpoint_dir() as folder:
                write(folder)
        if self._trial.report(value, step, state=files, metrics=metrics, unwind=False).stops:
            trainer.control.should_training_stop = True

    def _write(self, save: Callable[[], None], folder: Path) -> None:
        trainer = self._trainer
        ways = self._shards.overrides() if self._is_sharded and self._shards else {}
        with tempfile.TemporaryDirectory(prefix="forktune-") as parent, changed(trainer, **ways):
            Path(parent, f"checkpoint-{trainer.state.global_step}").symlink_to(folder)
            with changed(trainer.args, output_dir=parent, push_to_hub=False):
                save()
        if trainer.args.should_save:
            is_early = trainer.state.global_step < trainer.state.max_steps
            ours = {
                "setup": self._setup,
                "is_sharded": self._is_sharded,
                "norms": {} if self._is_sharded else _norms(trainer.model),
                "shapes": shapes_in(dict(trainer.model.named_parameters())),
                "params": self._trial.params,
                "seed": trainer.args.seed,
                "stopped_early": is_early and trainer.control.should_training_stop,
            }
            torch.save(ours, folder / _OURS)

    def _load_weights(self, load: Callable[..., None], *arguments: Any, **options: Any) -> None:
        if self._saved.get("is_sharded"):
            self._shards = ShardedState(self._reporter, self._trainer)
            self._shards.load_weights()
            return
        model, mode = self._trainer.model, self._trial.restart_mode
        trainable, own = _trainable(model), shapes_in(dict(model.named_parameters()))
        self._reporter.require_fit(
            self._saved.get("shapes", own), own, self._saved.get("params", {})
        )
        fresh = {name: each.detach().clone() for name, each in trainable.items() if mode}
        load(*arguments, **options)
        # The Trainer only logs the weights that it could not load.
        for name, norm in _norms(model).items():
            saved = self._saved["norms"].get(name, norm)
            if math.isfinite(saved) and not math.isclose(norm, saved, rel_tol=1e-3):
                raise InvalidArgumentError(
                    f"The Trainer did not load {name} from the checkpoint. Build the same model "
                    "each time, and suggest whatever shapes it with frozen=True."
                )
        if isinstance(mode, ShrinkPerturb):
            for name, each in trainable.items():
                each.data.mul_(mode.shrink).add_(fresh[name], alpha=mode.noise)

    def _load_optimizer(self, load: Callable[..., None], checkpoint: str | None) -> None:
        self._setup = self._current_setup()
        self._shards.load_optimizer(checkpoint) if self._shards and checkpoint else load(checkpoint)
        if checkpoint:
            optimizer, schedulers = self._trainer.optimizer, [self._trainer.lr_scheduler]
            donor = self._saved["setup"]
            torch_schedules.keep_settings(
                optimizer, schedulers, self._setup, donor, is_changed=True, stretch=self._stretch
            )
            if isinstance(self._trial.restart_mode, ShrinkPerturb):
                torch_schedules.forget_moments(optimizer, self._setup)

    def _current_setup(self) -> torch_schedules.Setup:
        return torch_schedules.setup_of(self._trainer.optimizer, [self._trainer.lr_scheduler])


def _trainable(model: Any) -> dict[str, Any]:
    return {name: each for name, each in model.named_parameters() if each.requires_grad}


def _norms(model: Any) -> dict[str, float]:
    return {name: each.detach().float().norm().item() for name, each in _trainable(model).items()}
