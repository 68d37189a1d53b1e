"""`python -m forktune`."""

from forktune.cli.main import main

if __name__ == "__main__":
    main(prog_name="forktune")
