"""The user's script: identifying its version, and setting a worker up as it set itself up."""
