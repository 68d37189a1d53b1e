"""Passing a worker's log records to the handlers that its driver has."""

import logging
from contextlib import suppress

from forktune.running.executors.connection import DriverConnection
from forktune.running.executors.messages import Logged
from forktune.running.script.surroundings import Surroundings
from forktune.running.signals import DriverLeft

_PLAIN = (type(None), bool, int, float, str)


def relay_logs(driver: DriverConnection, surroundings: Surroundings) -> None:
    """Give this worker's loggers the driver's levels, and a relay wherever those have handlers."""
    logging.disable(surroundings.logging_disabled)
    for name, settings in surroundings.loggers.items():
        logger = logging.getLogger(name)
        logger.setLevel(settings.level)
        logger.propagate, logger.disabled = settings.propagate, settings.disabled
        if settings.handled_from is not None:
            logger.handlers = [_Relay(driver, name, settings.handled_from)]


def deliver(message: Logged) -> None:
    record = logging.makeLogRecord(message.record)
    for handler in logging.getLogger(message.logger).handlers:
        if record.levelno >= handler.level:
            handler.handle(record)


class _Relay(logging.Handler):
    def __init__(self, driver: DriverConnection, logger: str, level: int) -> None:
        super().__init__(level)
        self._driver, self._logger = driver, logger

    def emit(self, record: logging.LogRecord) -> None:
        if not self._driver.is_usable:
            logging.StreamHandler().emit(record)
            return
        try:
            self.format(record)  # Which turns its exception into text.
            fields = {k: v if type(v) in _PLAIN else str(v) for k, v in vars(record).items()}
            fields |= {"msg": record.getMessage(), "args": None, "exc_info": None}
            with suppress(DriverLeft):
                self._driver.exchange(Logged(self._logger, fields))
        except Exception:
            self.handleError(record)
