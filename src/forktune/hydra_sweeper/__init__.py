"""The Hydra sweeper, which `hydra_plugins.forktune_sweeper` registers."""
