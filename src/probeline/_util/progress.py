"""Messages and progress, on standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("probeline")
SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work: a bar on a terminal, a line now and then in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(what, total=total)
            yield lambda count: bar.advance(task, count)
        return

    start = said = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, said
        done += count
        now = time.monotonic()
        if now - said >= SECONDS_BETWEEN_LINES and 0 < done < total:
            said = now
            log.info("%s: %d%%, about %.0f s left", what, 100 * done // total, (now - start) * (total / done - 1))

    yield advance


def size_text(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
