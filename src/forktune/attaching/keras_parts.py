"""Keras 3's layers, models, optimizers, metrics and seed generators, on any backend."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras
import numpy as np

from forktune.attaching.parts import Notes, Part, Start
from forktune.attaching.settings import Misfit, require_same_shapes, rescaled
from forktune.core.errors import InvalidArgumentError


class Variables(Part):
    """Variables are told apart by their order, since Keras numbers their names as it goes."""

    def capture(self) -> Any:
        return {"variables": _values(self._variables())}

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        _assign(self._variables(), state["variables"])

    @staticmethod
    def export(state: Any, notes: Notes, stem: Path) -> None:
        np.savez(f"{stem}.npz", *state["variables"])

    def _variables(self) -> list[Any]:
        return list(
            self.target.variables if hasattr(self.target, "variables") else [self.target.state]
        )


class Optimizer(Variables):
    """A constant rate is one of its variables, and a schedule follows its count of updates."""

    def __init__(self, target: Any) -> None:
        if not target.built:
            raise InvalidArgumentError(
                "trial.attach got a Keras optimizer that has no variables yet. Call "
                "optimizer.build(model.trainable_variables) first."
            )
        super().__init__(target)
        self._rates = {
            place: _values([each])[0].item()
            for place, each in enumerate(target.variables)
            if each.name == "learning_rate"
        }

    def notes(self) -> Notes:
        return {"rates": self._rates, "class": type(self.target).__name__}

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        if notes["class"] != (own := type(self.target).__name__):
            raise Misfit(f"the optimizer was saved as {notes['class']}, and is now {own}")
        variables, values = self._variables(), list(state["variables"])
        _require_fit(variables, values)
        if start.restart:
            # Keras has one count, for the schedule and for correcting the moments' bias.
            kept = ("iteration", "learning_rate")
            fresh = zip(variables, values, _values(variables), strict=True)
            values = [saved if each.name in kept else built for each, saved, built in fresh]
        for place, rate in self._rates.items():
            values[place] = rescaled(values[place].item(), notes["rates"][place], rate)
        _assign(variables, values)

    @property
    def learning_rate(self) -> float | None:
        schedule = vars(self.target).get("_learning_rate")
        if isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
            return float(schedule(max(int(_values([self.target.iterations])[0]) - 1, 0)))
        return float(_values([self.target.learning_rate])[0])


class Layer(Part):
    """Its state dict has the `weights` that `set_weights` takes. A model's has its optimizer."""

    has_weights = True

    def __init__(self, target: Any) -> None:
        if not target.built:
            raise InvalidArgumentError(
                f"trial.attach got a {type(target).__name__} that has no weights yet. Give it a "
                "keras.Input, or call it on a batch first."
            )
        super().__init__(target)
        optimizer = getattr(target, "optimizer", None)
        is_compiled = isinstance(optimizer, keras.Optimizer)
        if is_compiled and not target.optimizer.built:
            target.optimizer.build(target.trainable_variables)
        self._optimizer = Optimizer(optimizer) if is_compiled else None

    def capture(self) -> Any:
        state = {"weights": self.target.get_weights(), "seeds": _values(self._seeds())}
        return state | ({"optimizer": self._optimizer.capture()} if self._optimizer else {})

    def notes(self) -> Notes:
        return {
            "optimizer": self._optimizer and self._optimizer.notes(),
            "architecture": _architecture(self.target),
        }

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        variables, values = self.target.weights, state["weights"]
        _require_fit(variables, values)
        if mode := start.restart:
            values = [
                mode.shrink * saved + mode.noise * fresh if each.trainable else saved
                for each, saved, fresh in zip(variables, values, _values(variables), strict=True)
            ]
        _assign(variables, values)
        # A dropout layer has none at the rate of zero.
        if len(seeds := self._seeds()) == len(state["seeds"]):
            _assign(seeds, state["seeds"])
        if self._optimizer and notes["optimizer"]:
            self._optimizer.restore(state["optimizer"], notes["optimizer"], start)

    @property
    def learning_rate(self) -> float | None:
        return self._optimizer.learning_rate if self._optimizer else None

    @staticmethod
    def export(state: Any, notes: Notes, stem: Path) -> None:
        """Write a `.keras` file, or the weights alone if Keras cannot build the model by itself."""
        try:
            model = keras.saving.deserialize_keras_object(notes["architecture"])
            model.set_weights(state["weights"])
            write = model.save
        except Exception:
            np.savez(f"{stem}.npz", *state["weights"])
        else:
            write(f"{stem}.keras")

    def _seeds(self) -> list[Any]:
        return [each for each in self.target.variables if each.name == "seed_generator_state"]


def _architecture(layer: Any) -> Any:
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        config = keras.saving.serialize_keras_object(layer)
        config.pop("compile_config", None)
        return config
    return None


def _values(variables: Sequence[Any]) -> list[Any]:
    return [np.asarray(keras.ops.convert_to_numpy(each)) for each in variables]


def _require_fit(variables: Sequence[Any], values: Sequence[Any]) -> None:
    if len(variables) != len(values):
        cause = f"it was saved with {len(values)} variables, and now has {len(variables)}"
        raise Misfit(cause)
    for variable, value in zip(variables, values, strict=True):
        require_same_shapes({variable.path: np.shape(value)}, {variable.path: variable.shape})


def _assign(variables: Sequence[Any], values: Sequence[Any]) -> None:
    _require_fit(variables, values)
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
