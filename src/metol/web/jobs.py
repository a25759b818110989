"""A queue of background jobs, for batches and downloads. The page polls it."""

import logging
import secrets
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any, Literal, TypeVar

from metol.base.cancellation import CancelToken, current_token
from metol.batch.report import explained
from metol.errors import Cancelled, MetolError, UsageError

State = Literal["waiting", "running", "done", "cancelled", "failed"]
Work = Callable[["BackgroundJob"], None]
_Result = TypeVar("_Result")
_CHECK_SECONDS = 0.1


class BackgroundJob:
    def __init__(self, work: Work, order: object, models: Collection[str] = (), **facts: Any) -> None:
        """Jobs with an equal `order` do the same. `models` are the ids that it needs, and `facts` are for the page."""
        self.id, self.order, self.models = secrets.token_hex(8), order, models
        self.state: State = "waiting"
        self._work, self._first_facts, self._facts = work, facts, facts
        self._token = CancelToken()

    @property
    def is_cancelled(self) -> bool:
        return self._token.cancelled

    @property
    def is_under_way(self) -> bool:
        return self.state == "running" or (self.state == "waiting" and not self.is_cancelled)

    def again(self) -> "BackgroundJob":
        return BackgroundJob(self._work, self.order, self.models, **self._first_facts)

    def report(self, **facts: Any) -> None:
        """Update the fields that the page polls."""
        self._facts = self._facts | facts

    def stop_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise Cancelled("cancelled")

    def cancel(self) -> None:
        self._token.cancel()

    def as_dict(self) -> dict[str, Any]:
        state = "cancelled" if self.is_cancelled and self.state == "waiting" else self.state
        return {"id": self.id, "state": state, "stopping": self.is_cancelled and state == "running"} | self._facts

    def run(self) -> None:
        current_token.set(self._token)
        try:
            self.stop_if_cancelled()
            self.state = "running"
            self._work(self)
        except Cancelled:
            self.state = "cancelled"
        except Exception as error:
            if not isinstance(error, MetolError | MemoryError | OSError):
                logging.getLogger("metol").exception("unexpected failure")
            self.report(error=explained(error))
            self.state = "failed"
        else:
            self.state = "done"


class Jobs:
    """Runs jobs one after another, and remembers them until they are cleared."""

    def __init__(self) -> None:
        self._jobs: dict[str, BackgroundJob] = {}
        self._worker = ThreadPoolExecutor(1)
        self._adding = threading.Lock()

    def add(self, job: BackgroundJob) -> str:
        """Work that is under way already is not started again. Returns the id of the job that does it."""
        with self._adding:
            for other in self.under_way():
                if other.order == job.order and not other.is_cancelled:
                    return other.id
            self._jobs[job.id] = job
            self._worker.submit(copy_context().run, job.run)
        return job.id

    def add_again(self, job_id: str) -> str:
        if (job := self._jobs.get(job_id)) is None:
            raise UsageError("that batch has been cleared")
        return self.add(job.again())

    def under_way(self) -> list[BackgroundJob]:
        return [job for job in list(self._jobs.values()) if job.is_under_way]

    def as_dicts(self) -> list[dict[str, Any]]:
        return [job.as_dict() for job in list(self._jobs.values())]

    def cancel(self, job_id: str) -> None:
        if job := self._jobs.get(job_id):
            job.cancel()

    def cancel_all(self) -> None:
        for job in self.under_way():
            job.cancel()

    def clear_finished(self) -> None:
        with self._adding:
            self._jobs = {job.id: job for job in self.under_way()}

    def close(self) -> None:
        self.cancel_all()
        self._worker.shutdown()


def until_stopped(work: Callable[[], _Result], stop_if_unwanted: Callable[[], None]) -> _Result:
    """Wait for work that may hang, as on a silent server. If the wait is stopped, the work is left to end by itself."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([outcome], _CHECK_SECONDS).done:
        stop_if_unwanted()
    return outcome.result()
