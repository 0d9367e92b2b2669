"""The entry point of `python -m ksurf`."""

from ksurf.cli import run_program

run_program()
