"""Where the engine meets the world: the driver, runs, and workers."""
