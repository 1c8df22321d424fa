"""Progress on stderr: a bar on a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_LOG_SECONDS = 30.0

#: Takes the number of cells that have ended, how many of them failed, and what the cluster is waiting for.
Report = Callable[[int, int, str], None]


@contextmanager
def show_progress(total: int) -> Iterator[Report]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("cells {task.description}"), TimeElapsedColumn())
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
    task = bar.add_task("", total=total)
    logged_at, last_waiting = time.monotonic(), ""

    def report(ended: int, failed: int, waiting: str) -> None:
        nonlocal logged_at, last_waiting
        failures = f"({failed:,} failed)" if failed else ""
        bar.update(task, completed=ended, description=failures)
        if waiting and waiting != last_waiting:
            console.print(waiting)
        last_waiting = waiting
        if not console.is_terminal and time.monotonic() - logged_at > _LOG_SECONDS:
            console.print(f"{ended:,} of {total:,} cells {failures}".rstrip())
            logged_at = time.monotonic()

    with bar if console.is_terminal else nullcontext():
        yield report
