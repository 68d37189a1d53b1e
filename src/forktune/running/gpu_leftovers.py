"""Dropping what PyTorch keeps of a trial that has ended, since the process runs the next one."""

import sys


def reset_crowded_compiler() -> None:
    """Dynamo compiles only so many variants of a function in the life of a process.

    It is reset once half are used, and no sooner, as trials that are alike share compiled code.
    """
    if not (frames := sys.modules.get("torch._dynamo.convert_frame")):
        return
    variants = max(frames.FRAME_COMPILE_COUNTER.values(), default=0)
    limit = getattr(frames.config, "recompile_limit", None) or frames.config.cache_size_limit
    if 2 * variants >= limit:
        sys.modules["torch"].compiler.reset()


def release_cached_memory() -> None:
    """Other processes on a GPU get the memory of freed tensors only once the cache is emptied."""
    if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
        try:
            cuda.empty_cache()
        except RuntimeError:  # The trial has broken the context, and has failed with that error.
            return
