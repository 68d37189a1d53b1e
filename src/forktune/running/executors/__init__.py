"""Where objectives run: inline, or on workers that a `Pool` serves. One executor a file."""
