import subprocess
import sys

import typer

from evenvoice.cli import app


def commands(group):
    for command in group.commands.values():
        yield from commands(command) if hasattr(command, "commands") else [command]


def test_every_argument_and_option_has_help():
    every = list(commands(typer.main.get_command(app)))
    assert {"run", "search"} <= {command.name for command in every}
    assert [(command.name, one.name) for command in every for one in command.params if not one.help] == []


def test_commands_load_no_library_that_they_do_without():
    script = """
import sys, evenvoice.cli
print(*{"numpy", "pandas", "pydantic"} & set(sys.modules))
import evenvoice.prediction
print(*{"numba", "torch", "ray", "mlflow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
