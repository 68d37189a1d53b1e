"""torchdata's `StatefulDataLoader`."""

from typing import Any

from forktune.attaching import generators
from forktune.attaching.parts import Generator, Notes, Start
from forktune.attaching.torch_tensors import TorchPart


class Loader(TorchPart):
    """It draws a seed whenever it makes an iterator, which saving and loading can have it do."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._generator = None if target.generator is None else Generator(target.generator)

    def capture(self) -> Any:
        # One that has not been used would be started by the question.
        is_unused = vars(self.target).get("_iterator", "unknown") is None
        return {} if is_unused else self.target.state_dict()

    def notes(self) -> Notes:
        own = self._generator
        return {"generator": own and (own.capture(), own.notes())}

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        # With another number of ranks, its place is one in other batches. So it starts an epoch.
        if state and not start.ranks_differ:
            self.target.load_state_dict(state)
            with generators.untouched():
                self.target.state_dict()  # Has it load now, and not as the next epoch begins.
        if notes["generator"] and self._generator:
            saved, its_notes = notes["generator"]
            self._generator.restore(saved, its_notes, start)
