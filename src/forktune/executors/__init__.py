"""Where objectives run: inline, in processes or on Ray. One executor a file."""
