"""Options that commands share, among them all those of `run`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from heaplab.config.options import RunOptions, flag_of

Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="Cores to use. Default: all, as far as memory allows.")
]
ResumableOut = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A folder to write or resume. Default: a new one in ./runs."),
]
_WORKLOAD = typer.Argument(
    metavar="WORKLOAD",
    help="A built-in name such as wordcount, a job.toml, a .py file, or a result.json to repeat.",
)


def _parameter(option: Field[Any]) -> inspect.Parameter:
    """Values stay text, so that they are checked in the same place as those from Python and from files."""
    about = option.metadata
    if option.name == "workload":
        return inspect.Parameter(
            option.name, inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[str, _WORKLOAD]
        )
    kind: Any = list[str] if about.get("repeats") else str if about["metavar"] else bool
    flags = about.get("flags", [flag_of(option.name)])
    declaration = typer.Option(*flags, metavar=about["metavar"] or None, help=about["help"])
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, declaration],
    )


def with_run_options(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """The command's first parameter gets a RunOptions. Its other parameters are Typer's as usual."""
    shared = [_parameter(option) for option in fields(RunOptions)]
    _, *own = inspect.signature(command).parameters.values()
    parameters = [*(parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own), *shared]

    @functools.wraps(command)
    def expanded(**arguments: Any) -> int | None:
        given = {parameter.name: arguments.pop(parameter.name) for parameter in shared}
        return command(RunOptions(**{k: v for k, v in given.items() if v is not None}), **arguments)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
