"""Ctrl-C during long work, and threadpoolctl's limit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from . import _core

Outcome = TypeVar("Outcome")

# Even a dense matrix of fewer rows is factored within a second.
MANY_ROWS = 3000


def interruptibly(work: Callable[[], Outcome], may_be_long: bool) -> Outcome:
    """Runs long `work` on another thread, so that the main one still handles signals.

    If a handler raises, so does this at once. The work gives up at its next chance, unseen.
    """
    if not may_be_long or threading.current_thread() is not threading.main_thread():
        return work()
    job, future = _core.Job(), Future[Outcome]()

    def run() -> None:
        job.enter()
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001  (the caller raises it)
            future.set_exception(error)
        finally:
            job.leave()

    try:
        (worker := threading.Thread(target=run, name="biloba", daemon=True)).start()
        future.exception()
        worker.join()
        return future.result()
    finally:
        if not future.done():
            job.interrupt()


with suppress(ImportError):
    from threadpoolctl import LibController, register

    class Controller(LibController):  # type: ignore[misc]
        user_api = internal_api = "biloba"
        filename_prefixes = ("_core.",)
        check_symbols = ("biloba_set_num_threads",)

        def get_num_threads(self) -> int:
            return int(self.dynlib.biloba_get_num_threads())

        def set_num_threads(self, num_threads: int) -> None:
            self.dynlib.biloba_set_num_threads(num_threads)

        def get_version(self) -> str:
            return _core.VERSION

    register(Controller)
