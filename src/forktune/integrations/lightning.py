"""Lightning, with an epoch as the step."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from forktune.core import checks
from forktune.core.decisions import ShrinkPerturb
from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.integrations._reporting import Monitor, Reporter, monitored, total_steps
from forktune.trial import Trial
from forktune.workers.signals import ProcessLocalHandler

with needs_extra("lightning", "The Lightning integration"):
    import torch
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.callbacks import BackboneFinetuning, BaseFinetuning, Callback, Checkpoint
    from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy
    from lightning.pytorch.utilities.exceptions import SIGTERMException

    from forktune.integrations import _lr_schedules, _torch
    from forktune.integrations._lightning_io import IN_MEMORY, in_memory

__all__ = ["fit"]

# Where a checkpoint keeps what Lightning does not save.
_KEY = "forktune"


def fit(
    trial: Trial,
    trainer: Trainer,
    model: LightningModule,
    *data: Any,
    monitor: Monitor,
    **options: Any,
) -> None:
    """Run `trainer.fit` for a trial that can be pruned, paused, resumed and forked.

    Build `trainer` and `model` anew from the trial's parameters. It reports the logged metric
    `monitor` after each validated epoch, and trains to the horizon unless the trainer has a limit
    of its own. The saved state is a Lightning checkpoint. A fork keeps the donor's weights, moments
    and place in the schedule, and takes every setting from its own `configure_optimizers`.
    With `strategy="ddp"`, the trial must come from `forktune.current_trial()`.
    """
    reporter = Reporter(trial)
    _check(trainer, reporter)
    if trainer.max_epochs is None and trainer.max_steps == -1:
        trainer.fit_loop.max_epochs = total_steps(trial, "the trainer's max_epochs", None)
    saved = trial.load_state()
    tuning = _Tuning(reporter, monitor, saved and saved[_KEY])
    with ExitStack() as stack:
        if saved:
            options["ckpt_path"] = IN_MEMORY
            stack.enter_context(in_memory(trainer, saved))
            stack.enter_context(_restarting(trial, getattr(model, "_orig_mod", model), saved))
        elif not options.get("ckpt_path"):
            stack.enter_context(_without_stray_checkpoints(trainer))
        stack.enter_context(_attached(trainer, tuning))
        trainer.fit(model, *data, **options)
    reporter.end()
    if saved and not trainer.callback_metrics:  # No epoch was left to train.
        trainer.callback_metrics.update(saved[_KEY]["metrics"])


def _check(trainer: Trainer, reporter: Reporter) -> None:
    if not isinstance(trainer, Trainer):
        raise checks.refuse("trainer", "a Trainer imported from lightning.pytorch", trainer)
    strategy = trainer.strategy
    if strategy.launcher is None and trainer.world_size == 1:
        return
    is_ddp = isinstance(strategy, DDPStrategy) and not isinstance(strategy, DeepSpeedStrategy)
    if not is_ddp or getattr(strategy, "_start_method", None) != "popen":
        raise InvalidArgumentError(
            'Of the strategies with several processes, only strategy="ddp" can pause and fork. '
            "Pass that, or devices=1."
        )
    if not reporter.attempt.is_a_programs:
        raise InvalidArgumentError(
            "DDP starts the script again for each device, so the script must be one trial's: get "
            "the trial from forktune.current_trial(), and tune it with command = or Subprocess. "
            "Or pass devices=1, and run trials side by side with workers= and gpus_per_trial=."
        )


class _Setups(Callback):
    """Notes the optimizers' settings. It runs first, since a callback may put the donor's back."""

    def __init__(self) -> None:
        self.setups: list[_lr_schedules.Setup] = []

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.setups = [_lr_schedules.setup_of(*pair) for pair in _optimizers(trainer)]


class _Tuning(Checkpoint):
    """Reports each epoch. It is a `Checkpoint`, so that it runs after all other callbacks."""

    def __init__(self, reporter: Reporter, monitor: Monitor, saved: dict[str, Any] | None) -> None:
        self._reporter = reporter
        self._monitor = monitor
        self._saved = saved
        self.first = _Setups()
        self._validated = False
        self._reported_at: int | None = None
        self._on_sigterm = signal.getsignal(signal.SIGTERM)
        self.exception: BaseException | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # No data loader has drawn its order yet.
        if self._saved:
            by_rank = self._saved.get("generators_by_rank") or [self._saved["generators"]]
            if trainer.global_rank < len(by_rank):
                _torch.restore_generators(by_rank[trainer.global_rank])

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._take_back_sigterm()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._take_back_sigterm()
        if not (saved := self._saved):
            return
        if saved["params"] != self._reporter.trial.params:
            self._apply_mutation(trainer, saved)
        if saved["in_epoch"] and pl_module.automatic_optimization:
            _step_plateau_schedulers(trainer, saved["metrics"])
        # Lightning freezes the backbone again on a resume, however far its unfreezing had got.
        if "trainable" in saved and _callbacks(trainer, BaseFinetuning):
            for name, parameter in pl_module.named_parameters():
                parameter.requires_grad_(name in saved["trainable"])

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch + 1 == trainer.max_epochs and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1  # Or the last epochs would never be scored.

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._reporter.stopped:
            self._reporter.end(trained_since=self._reported_at != trainer.global_step)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        validated, self._validated = self._validated, False
        if trainer.enable_validation and not validated:
            return  # The metrics are an earlier epoch's.
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        value, epoch = monitored(metrics, self._monitor), trainer.current_epoch + 1
        capture: Callable[[], object] = partial(self._capture, trainer)
        if trainer.world_size > 1:  # All ranks take part, and only rank 0 would be asked.
            (capture := cache(capture))()
        self._reporter.report(value, epoch, metrics, capture)
        self._reported_at = trainer.global_step
        if self._reporter.stopped:
            trainer.should_stop = True
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.exception = exception

    def _take_back_sigterm(self) -> None:
        """Lightning would leave at the next batch, before the trial could save."""
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and isinstance(self._on_sigterm, ProcessLocalHandler):
            signal.signal(signal.SIGTERM, self._on_sigterm)

    def _apply_mutation(self, trainer: Trainer, saved: dict[str, Any]) -> None:
        # With another batch size, the same epoch is at another step of a schedule.
        updates = _updates_in_an_epoch(trainer)
        stretch = updates / (saved.get("updates") or updates) if updates else 1.0
        by_step = [
            each.scheduler for each in trainer.lr_scheduler_configs if each.interval == "step"
        ]
        for (optimizer, schedulers), own, donor in zip(
            _optimizers(trainer), self.first.setups, saved["setups"], strict=True
        ):
            stretches = [stretch if each in by_step else 1.0 for each in schedulers]
            _lr_schedules.apply_mutation(optimizer, schedulers, own, donor, stretches)
        for each in _callbacks(trainer, BackboneFinetuning):
            if each.previous_backbone_lr and each.backbone_initial_lr is None:
                ratio = _lr_schedules.rate_ratio(self.first.setups[0], saved["setups"][0])
                each.previous_backbone_lr *= ratio

    def _capture(self, trainer: Trainer) -> Any:
        with in_memory(trainer, {}) as memory:
            trainer.save_checkpoint(IN_MEMORY, weights_only=False)
        by_rank = [generators := _torch.generator_states()] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(by_rank, generators)
        parameters = trainer.lightning_module.named_parameters()
        ours = {
            "params": self._reporter.trial.params,
            "setups": self.first.setups,
            "in_epoch": trainer.training,
            "metrics": dict(trainer.callback_metrics),
            "generators": generators,
            "generators_by_rank": by_rank,
            "updates": _updates_in_an_epoch(trainer),
            "trainable": {name for name, parameter in parameters if parameter.requires_grad},
        }
        return _torch.on_cpu(memory.checkpoint | {_KEY: ours})


def _callbacks(trainer: Any, kind: type) -> list[Any]:
    return [each for each in trainer.callbacks if isinstance(each, kind)]


def _updates_in_an_epoch(trainer: Trainer) -> int | None:
    """Return them, unless they are unknown or training is counted in steps."""
    if trainer.max_steps != -1 or math.isinf(trainer.num_training_batches):
        return None
    return math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)


def _step_plateau_schedulers(trainer: Trainer, metrics: dict[str, Any]) -> None:
    """Step the plateau schedulers now. Lightning does after saving, so a resume loses a step."""
    for config in trainer.lr_scheduler_configs:
        due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
        if due and config.reduce_on_plateau and config.monitor in metrics:
            trainer.lightning_module.lr_scheduler_step(config.scheduler, metrics[config.monitor])


def _optimizers(trainer: Trainer) -> list[tuple[Any, list[Any]]]:
    """Return each optimizer with its schedulers."""
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    return [
        (optimizer, [each for each in schedulers if each.optimizer is optimizer])
        for optimizer in trainer.optimizers
    ]


@contextmanager
def _attached(trainer: Any, tuning: _Tuning) -> Iterator[None]:
    """Attach the trial to the trainer, and keep Ctrl-C and SIGTERM from failing the trial."""
    trainer.callbacks = [tuning.first, *trainer.callbacks, tuning]
    try:
        yield
    except SystemExit:
        if not isinstance(tuning.exception, KeyboardInterrupt | SIGTERMException):
            raise
    finally:
        trainer.callbacks = [
            each for each in trainer.callbacks if each not in (tuning.first, tuning)
        ]
    if isinstance(tuning.exception, SIGTERMException):
        signal.raise_signal(signal.SIGTERM)
    if tuning.exception:
        raise tuning.exception


@contextmanager
def _without_stray_checkpoints(trainer: Any) -> Iterator[None]:
    """In a Slurm job, Lightning would resume from any hpc_ckpt file that it finds."""
    connector = trainer._checkpoint_connector  # noqa: SLF001
    was, connector._user_managed = connector._user_managed, True  # noqa: SLF001
    try:
        yield
    finally:
        connector._user_managed = was  # noqa: SLF001


@contextmanager
def _restarting(trial: Trial, model: LightningModule, saved: dict[str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        if isinstance(mode := trial.restart_mode, ShrinkPerturb):
            for optimizer in saved["optimizer_states"]:
                optimizer["state"] = {}  # The moments belong to the old weights.

            # As late as this, because a module may build its layers in `setup`.
            def mix(module: LightningModule, weights: dict[str, Any], *_: object) -> None:
                _torch.shrink_and_perturb(weights, module, mode)

            stack.enter_context(model.register_load_state_dict_pre_hook(mix))  # type: ignore[no-untyped-call]
        yield
