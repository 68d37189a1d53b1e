"""Lightning, with an epoch as the step."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from forktune.attaching import generators, shards
from forktune.attaching.settings import merged, outline
from forktune.core import checks
from forktune.core.decisions import ShrinkPerturb
from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.integrations._reporting import Monitor, Reporter, monitored, total_steps
from forktune.running.signals import ProcessLocalHandler
from forktune.trial import Together, Trial

with needs_extra("lightning", "The Lightning integration"):
    import torch
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.callbacks import BackboneFinetuning, BaseFinetuning, Callback, Checkpoint
    from lightning.pytorch.strategies import (
        DDPStrategy,
        DeepSpeedStrategy,
        FSDPStrategy,
        ModelParallelStrategy,
    )
    from lightning.pytorch.utilities.exceptions import SIGTERMException

    from forktune.attaching import torch_schedules
    from forktune.attaching.torch_modules import shrink_and_perturb
    from forktune.attaching.torch_tensors import on_cpu, shapes_in
    from forktune.integrations import _lightning_shards
    from forktune.integrations._lightning_io import IN_MEMORY, capture_whole, in_memory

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
    With `strategy="ddp"` or `ModelParallelStrategy`, the trial must come from
    `forktune.current_trial()`.
    """
    reporter = Reporter(trial)
    _check(trainer, reporter)
    if trainer.max_epochs is None and trainer.max_steps == -1:
        trainer.fit_loop.max_epochs = total_steps(trial, "the trainer's max_epochs", None)
    saved = reporter.load_state()
    if not _is_sharded(trainer) and shards.found_in(saved):
        saved = _lightning_shards.whole(saved)
    tuning = _Tuning(reporter, monitor, saved and saved[_KEY], _callback_outlines(trainer))
    with ExitStack() as stack:
        if saved:
            options["ckpt_path"] = IN_MEMORY
            tuning.keep_callback_settings(saved["callbacks"])
            stack.enter_context(
                _lightning_shards.loading(reporter, trainer, saved)
                if _is_sharded(trainer)
                else in_memory(trainer, saved)
            )
            stack.enter_context(_loading(reporter, getattr(model, "_orig_mod", model), saved))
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
    if isinstance(strategy, DeepSpeedStrategy | FSDPStrategy):
        raise InvalidArgumentError(
            f"A trial cannot be resumed or forked with {type(strategy).__name__}. To shard the "
            "model, pass strategy=ModelParallelStrategy(), and call fully_shard in configure_model."
        )
    asked = trainer.num_devices * trainer.num_nodes
    if trainer.world_size < asked:
        raise InvalidArgumentError(
            f"The trainer asks for {asked} devices, and would train on {trainer.world_size}, since "
            "Lightning leaves it to the cluster's launcher to start the others. Start as many "
            "tasks as devices, or on one machine pass plugins=LightningEnvironment()."
        )
    if strategy.launcher is None and trainer.world_size == 1:
        return
    is_ddp = isinstance(strategy, DDPStrategy) and getattr(strategy, "_start_method", "") == "popen"
    if not (is_ddp or _is_sharded(trainer)):
        raise InvalidArgumentError(
            'Of the strategies with several processes, only strategy="ddp" and '
            "ModelParallelStrategy can pause and fork. Pass one of those, or devices=1."
        )
    if not reporter.attempt.comes_from_a_script:
        raise InvalidArgumentError(
            "Lightning starts the script again for each device, so it must be one trial's: get "
            "the trial from forktune.current_trial(), and tune it with command = or Subprocess. "
            "Or pass devices=1, and run trials side by side with workers= and gpus_per_trial=."
        )


def _is_sharded(trainer: Trainer) -> bool:
    return isinstance(trainer.strategy, ModelParallelStrategy)


class _Setups(Callback):
    """Notes the optimizers' settings. It runs first, since a callback may put the donor's back."""

    def __init__(self) -> None:
        self.setups: list[torch_schedules.Setup] = []

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.setups = [torch_schedules.setup_of(*pair) for pair in _optimizers(trainer)]


class _Tuning(Checkpoint):
    """Reports each epoch. It is a `Checkpoint`, so that it runs after all other callbacks."""

    def __init__(
        self, reporter: Reporter, monitor: Monitor, saved: Any, callbacks: dict[str, Any]
    ) -> None:
        self._callbacks = callbacks
        self._reporter = reporter
        self._monitor = monitor
        self._saved = saved
        self.first = _Setups()
        self._validated = False
        self._reported_at: int | None = None
        self._on_sigterm = signal.getsignal(signal.SIGTERM)
        self.exception: BaseException | None = None

    def keep_callback_settings(self, states: dict[str, Any]) -> None:
        """Change the saved states, or a child would get its donor's patience, for one."""
        donor = self._saved.get("callbacks", {})
        states.update(merged(states, donor, self._callbacks, lambda *_: False))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.optimizers:
            applied = torch_schedules.AppliedRate(trainer.optimizers[0])
            self._reporter.attempt.progress.read_rate = applied.read
        # No data loader has drawn its order yet.
        if self._saved:
            by_rank = self._saved.get("generators_by_rank") or [self._saved["generators"]]
            if trainer.global_rank < len(by_rank):
                generators.restore(by_rank[trainer.global_rank])

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._take_back_sigterm()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._take_back_sigterm()
        if not (saved := self._saved):
            return
        self._keep_settings(trainer, saved)
        trainer.should_stop = saved.get("stops", False) and not self._reporter.is_forked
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
        together = Together(capture) if _is_sharded(trainer) else None
        # All ranks take part, and only rank 0 would be asked.
        if trainer.world_size > 1 and not together:
            (capture := cache(capture))()
        self._reporter.report(value, epoch, metrics, together or capture)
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

    def _keep_settings(self, trainer: Trainer, saved: dict[str, Any]) -> None:
        trial = self._reporter.trial
        is_changed = (saved["params"], saved.get("horizon")) != (trial.params, trial.horizon)
        # With another batch size, the same epoch is at another step of a schedule.
        updates = _updates_in_an_epoch(trainer)
        stretch = updates / (saved.get("updates") or updates) if updates else 1.0
        by_step = [
            each.scheduler for each in trainer.lr_scheduler_configs if each.interval == "step"
        ]
        for (optimizer, schedulers), own, donor in zip(
            _optimizers(trainer), self.first.setups, saved["setups"], strict=True
        ):
            torch_schedules.keep_settings(
                optimizer,
                schedulers,
                own,
                donor,
                is_changed=is_changed,
                stretch=stretch if any(each in by_step for each in schedulers) else 1.0,
            )
            if isinstance(trial.restart_mode, ShrinkPerturb):
                torch_schedules.forget_moments(optimizer, own)
        for each in _callbacks(trainer, BackboneFinetuning):
            if each.previous_backbone_lr and each.backbone_initial_lr is None:
                ratio = torch_schedules.rate_ratio(self.first.setups[0], saved["setups"][0])
                each.previous_backbone_lr *= ratio

    def _capture(self, trainer: Trainer) -> Any:
        checkpoint = (_lightning_shards.capture if _is_sharded(trainer) else capture_whole)(trainer)
        by_rank = [own := generators.capture()] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(by_rank, own)
        parameters = trainer.lightning_module.named_parameters()
        ours = {
            "params": self._reporter.trial.params,
            "horizon": self._reporter.trial.horizon,
            "setups": self.first.setups,
            "callbacks": self._callbacks,
            "stops": trainer.should_stop,
            "in_epoch": trainer.training,
            "metrics": {
                name: torch.tensor(float(value)) if shards.is_sharded(value) else value
                for name, value in trainer.callback_metrics.items()
            },
            "generators": own,
            "generators_by_rank": by_rank,
            "updates": _updates_in_an_epoch(trainer),
            "trainable": {name for name, parameter in parameters if parameter.requires_grad},
        }
        return on_cpu(checkpoint | {_KEY: ours})


def _callbacks(trainer: Any, kind: type) -> list[Any]:
    return [each for each in trainer.callbacks if isinstance(each, kind)]


def _callback_outlines(trainer: Any) -> dict[str, Any]:
    return {each.state_key: outline(each.state_dict()) for each in trainer.callbacks}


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
def _loading(reporter: Reporter, model: LightningModule, saved: dict[str, Any]) -> Iterator[None]:
    """Check and restart the weights as they load: a module may build its layers in `setup`."""

    def prepare(module: LightningModule, weights: dict[str, Any], *_: object) -> None:
        theirs, own = shapes_in(weights), shapes_in(module.state_dict())
        if not module.strict_loading:
            theirs = own | {name: theirs[name] for name in theirs.keys() & own.keys()}
        reporter.require_fit(theirs, own, saved[_KEY]["params"])
        if isinstance(mode := reporter.trial.restart_mode, ShrinkPerturb):
            shrink_and_perturb(weights, module, mode)

    with model.register_load_state_dict_pre_hook(prepare):  # type: ignore[no-untyped-call]
        yield
