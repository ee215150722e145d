"""Lets `python -m kalman` run the command."""

from .command.main import script

if __name__ == "__main__":
    script()
