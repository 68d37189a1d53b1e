"""Running the program of a W&B sweep as its agent would, with no account."""
