"""Everything that forktune raises or warns."""


class ForktuneError(Exception):
    """The base of every forktune error."""


class InvalidArgumentError(ForktuneError, ValueError):
    """An argument was refused, and nothing was changed."""


class StorageError(ForktuneError):
    """The database or the checkpoint folder cannot be used."""


class SchedulerError(ForktuneError):
    """A scheduler or sampler raised, or asked for something illegal. Its request was undone."""


class StaleAttemptError(ForktuneError):
    """The caller no longer owns the trial, because its lease ended."""


class RunFailedError(ForktuneError):
    """Every trial of a run failed."""


class NoResultError(ForktuneError, ValueError):
    """The study does not hold the result or the saved state that was asked for."""


class VerificationError(ForktuneError):
    """A scheduler, asked again, does not decide as the log says that it did."""


class ProgramError(ForktuneError):
    """A tuned program failed. The message is the whole story, so no traceback is stored."""


class MissingExtraError(ForktuneError, ImportError):
    """An optional dependency is not installed. The message gives the command."""


class NotReady(ForktuneError):
    """`ask` has no work now, but may have once other trials report. Ask again later."""


class ForktuneWarning(UserWarning):
    """Something went on in a way that is probably not what was meant."""

    code: str
    """Its entry in the manual's list of warnings, and what `silence` takes."""
