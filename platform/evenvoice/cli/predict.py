"""The commands that apply a model to new audio."""

import typer

app = typer.Typer()
