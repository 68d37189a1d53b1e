"""Lightning, with an epoch as the step."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from forktune.core import checks
from forktune.core.decisions import ShrinkPerturb
from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.integrations._reporting import Monitor, Reporter, monitored, total_steps
from forktune.trial import Trial

with needs_extra("lightning", "The Lightning integration"):
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.callbacks import Checkpoint
    from lightning.pytorch.plugins import CheckpointIO
    from lightning.pytorch.utilities.exceptions import SIGTERMException

    from forktune.integrations import _lr_schedules, _torch

__all__ = ["fit"]

# Where a checkpoint keeps what Lightning does not save, and the path of one that is no file.
_KEY = "forktune"
_IN_MEMORY = "<forktune>"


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
    """
    reporter = Reporter(trial)
    _check(trainer)
    if trainer.max_epochs is None and trainer.max_steps == -1:
        trainer.fit_loop.max_epochs = total_steps(trial, "the trainer's max_epochs", None)
    saved = trial.load_state()
    tuning = _Tuning(reporter, monitor, saved and saved[_KEY])
    with ExitStack() as stack:
        if saved:
            options["ckpt_path"] = _IN_MEMORY
            stack.enter_context(_in_memory(trainer, saved))
            stack.enter_context(_restarting(trial, model, saved))
        stack.enter_context(_attached(trainer, tuning))
        trainer.fit(model, *data, **options)
    reporter.leave_if_stopped()
    if saved and not trainer.callback_metrics:  # No epoch was left to train.
        trainer.callback_metrics.update(saved[_KEY]["metrics"])


def _check(trainer: Trainer) -> None:
    if not isinstance(trainer, Trainer):
        raise checks.refuse("trainer", "a Trainer imported from lightning.pytorch", trainer)
    if trainer.strategy.launcher is not None or trainer.world_size > 1:
        raise InvalidArgumentError(
            "A trial trains in one process, and this trainer would start more. Pass devices=1, "
            "and run trials side by side with workers= and gpus_per_trial=."
        )


class _Tuning(Checkpoint):
    """Reports each epoch. It is a `Checkpoint`, so that it runs after all other callbacks."""

    def __init__(self, reporter: Reporter, monitor: Monitor, saved: dict[str, Any] | None) -> None:
        self._reporter = reporter
        self._monitor = monitor
        self._saved = saved
        self._setups: list[_lr_schedules.Setup] = []
        self._validated = False
        self.exception: BaseException | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The optimizers are built, and not yet loaded. No data loader has drawn its order yet.
        self._setups = [_lr_schedules.setup_of(*pair) for pair in _optimizers(trainer)]
        if self._saved:
            _torch.restore_generators(self._saved["generators"])

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._saved:
            return
        if self._saved["params"] != self._reporter.trial.params:
            for pair, own, donor in zip(
                _optimizers(trainer), self._setups, self._saved["setups"], strict=True
            ):
                _lr_schedules.apply_mutation(*pair, own, donor)
        if self._saved["in_epoch"] and pl_module.automatic_optimization:
            _step_plateau_schedulers(trainer, self._saved["metrics"])

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        validated, self._validated = self._validated, False
        if trainer.enable_validation and not validated:
            return  # The metrics are an earlier epoch's.
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        value, epoch = monitored(metrics, self._monitor), trainer.current_epoch + 1
        self._reporter.report(value, epoch, metrics, partial(self._capture, trainer))
        if self._reporter.stopped:
            trainer.should_stop = True
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.exception = exception

    def _capture(self, trainer: Trainer) -> Any:
        with _in_memory(trainer, None) as memory:
            trainer.save_checkpoint(_IN_MEMORY, weights_only=False)
        ours = {
            "params": self._reporter.trial.params,
            "setups": self._setups,
            "in_epoch": trainer.training,
            "metrics": dict(trainer.callback_metrics),
            "generators": _torch.generator_states(),
        }
        return _torch.on_cpu(memory.checkpoint | {_KEY: ours})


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
    trainer.callbacks.append(tuning)
    try:
        yield
    except SystemExit:
        if not isinstance(tuning.exception, KeyboardInterrupt | SIGTERMException):
            raise
    finally:
        trainer.callbacks.remove(tuning)
    if isinstance(tuning.exception, SIGTERMException):
        signal.raise_signal(signal.SIGTERM)
    if tuning.exception:
        raise tuning.exception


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


class _MemoryIO(CheckpointIO):
    """Holds the trial's checkpoint, and leaves all others to the trainer's own plugin."""

    def __init__(self, files: CheckpointIO, checkpoint: Any) -> None:
        self._files = files
        self.checkpoint = checkpoint

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        if path == _IN_MEMORY:
            self.checkpoint = checkpoint
        else:
            self._files.save_checkpoint(checkpoint, path, storage_options)

    def load_checkpoint(self, path: Any, *arguments: Any, **options: Any) -> Any:
        if path == _IN_MEMORY:
            return self.checkpoint
        return self._files.load_checkpoint(path, *arguments, **options)

    def remove_checkpoint(self, path: Any) -> None:
        self._files.remove_checkpoint(path)

    def teardown(self) -> None:
        self._files.teardown()


@contextmanager
def _in_memory(trainer: Trainer, checkpoint: Any) -> Iterator[_MemoryIO]:
    files = trainer.strategy.checkpoint_io
    trainer.strategy.checkpoint_io = memory = _MemoryIO(files, checkpoint)
    try:
        yield memory
    finally:
        trainer.strategy.checkpoint_io = files
