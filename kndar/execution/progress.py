"""Progress on stderr: a bar on a terminal, and periodic lines in a job's log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

log = logging.getLogger(__name__)

LOG_INTERVAL_S = 30


@contextmanager
def report_progress(title: str, total: int, stage_s: dict[str, float]) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts one of `total` steps. The elapsed time is added to `stage_s[title]`."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    start_s = last_log_s = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task_id = bar.add_task(title, total=total)

        def advance_progress(added_step_count: int) -> None:
            nonlocal last_log_s, total
            total += added_step_count
            bar.update(task_id, advance=1, total=total)
            if bar.disable and time.monotonic() - last_log_s > LOG_INTERVAL_S:
                last_log_s = time.monotonic()
                log.info("%s: %d of %d", title, bar.tasks[task_id].completed, total)

        yield advance_progress
    elapsed_s = time.monotonic() - start_s
    stage_s[title] = stage_s.get(title, 0) + elapsed_s
    log.info("%s: %d in %.1f s", title, total, elapsed_s)
