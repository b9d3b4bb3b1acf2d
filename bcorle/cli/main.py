"""The `bcorle` command. To keep help fast, no module of `bcorle.cli` imports a heavy package at its top level."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Annotated, Any, ClassVar, NoReturn

import typer
from typer.core import TyperCommand

from bcorle.cli import negotiate, output
from bcorle.cli.decide import run_decide
from bcorle.cli.demo import run_demo
from bcorle.cli.evaluate import run_evaluate
from bcorle.cli.experiment import run_experiment
from bcorle.cli.export import run_export
from bcorle.cli.flag_names import rewrite_parameters, use_flags
from bcorle.cli.forget import run_forget
from bcorle.cli.inspect import run_inspect
from bcorle.cli.lift import run_lift
from bcorle.cli.policies import run_policies
from bcorle.cli.retrain import run_retrain
from bcorle.cli.serve import run_serve
from bcorle.cli.simulate import run_simulate
from bcorle.cli.train import run_train
from bcorle.extras import check_extra
from bcorle_core.errors import BcorleError, InputError

EXIT_FAILURE, EXIT_BAD_INPUT = 1, 2

_LEARNING_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "simulate": run_simulate,
    "inspect": run_inspect,
    "train": run_train,
    "experiment": run_experiment,
    "evaluate": run_evaluate,
    "decide": run_decide,
    "retrain": run_retrain,
    "lift": run_lift,
}
_SERVING_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": run_serve,
    "export": run_export,
    "policies": run_policies,
    "forget": run_forget,
}


class _Command(TyperCommand):
    """Checks the command's extra, and makes library messages name the command's flags."""

    required_extra: ClassVar[str | None] = None

    def invoke(self, ctx: Any) -> Any:
        if self.required_extra:
            check_extra(self.required_extra)
        with use_flags(flag for parameter in self.params for flag in parameter.opts):
            try:
                return super().invoke(ctx)
            except BcorleError as error:
                error.args = (rewrite_parameters(str(error)),)
                raise


class _LearningCommand(_Command):
    required_extra = "train"


class _NegotiationCommand(_Command):
    required_extra = "negotiate"


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for name, function in _LEARNING_COMMANDS.items():
    app.command(name, cls=_LearningCommand, rich_help_panel="Learn and measure (the train extra)")(function)
for name, function in _SERVING_COMMANDS.items():
    app.command(name, cls=_Command, rich_help_panel="Serve")(function)
for command in negotiate.app.registered_commands:
    command.cls = _NegotiationCommand
app.add_typer(negotiate.app, name="negotiate", rich_help_panel="Negotiate (the negotiate extra)")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"bcorle {metadata.version('bcorle')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Learn which coupon to give each visitor, and serve it within a budget."""


def _configure_process() -> None:
    """Process-wide settings, which the Python API leaves to its caller."""
    # OpenBLAS's thread pool does not survive a fork, and on a busy machine its spin-waiting costs more than it saves.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports create many long-lived objects, which the collector would traverse repeatedly, and again at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if _LEARNING_COMMANDS.keys() & sys.argv[1:2]:
        # LightGBM imports scikit-learn if it is installed, which takes a second, for an interface that no command uses.
        sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]


def main() -> None:
    _configure_process()
    run_app()


def run_app() -> None:
    """Maps exceptions to exit statuses. Typer itself exits 130 on Ctrl-C and 2 on an invalid flag."""
    try:
        try:
            app(prog_name="bcorle")
        finally:
            if sys.stdout:
                sys.stdout.flush()  # raises BrokenPipeError here, where it can be handled
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(EXIT_FAILURE)
    except InputError as error:
        _exit_with_error(str(error), EXIT_BAD_INPUT)
    except BcorleError as error:
        _exit_with_error(str(error), EXIT_FAILURE)
    except OSError as error:
        if error.filename is None:
            _exit_with_error(str(error), EXIT_FAILURE)
        _exit_with_error(f"Cannot use {error.filename}: {error.strerror}.", EXIT_BAD_INPUT)


def _exit_with_error(message: str, status: int) -> NoReturn:
    output.err.print(f"Error: {message}")
    sys.exit(status)
