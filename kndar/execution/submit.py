"""Run a command on a cluster through Ray's Jobs API."""

import asyncio
import logging
import os
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kndar.core.errors import InputError, KndarError
from kndar.core.results import Result
from kndar.storage import filesystem

log = logging.getLogger(__name__)

INTERRUPTED_EXIT_STATUS = 130
ADDRESS_VARIABLES = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS")
POLL_INTERVAL_S = 0.5


@dataclass(frozen=True)
class SubmitResult(Result):
    """A Ray job's id and status, and the exit status that `kndar submit` reports for it."""

    job_id: str
    status: str
    exit_status: int = 0


def submit(
    address: str, command: Sequence[str], *, detach: bool = False, working_dir: str | None = None
) -> SubmitResult:
    """Run `command` on the cluster at `address`, and unless `detach`, stream its logs until it ends.

    No environment variable is sent, so credentials stay out of the job.
    """
    address = filesystem.resolve_uri(address if "://" in address else f"http://{address}")
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    from ray.exceptions import AuthenticationError

    try:
        client = _connect_client(address)
        job_id = client.submit_job(
            entrypoint=shlex.join(command), runtime_env={"working_dir": working_dir} if working_dir else None
        )
    except AuthenticationError as error:
        raise InputError(f"{address}: refused; set RAY_AUTH_TOKEN to the cluster's token") from error
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{address}: cannot submit ({str(error).splitlines()[0]})") from error
    log.info("Submitted %s", job_id)
    if detach:
        return SubmitResult(job_id, str(client.get_job_status(job_id)))

    try:
        try:
            asyncio.run(_print_logs(client, job_id))
            info = _wait_for_job(client, job_id)
            exit_status = 0 if info.status == "SUCCEEDED" else max(info.driver_exit_code or 0, 1)
        except KeyboardInterrupt:
            log.info("Stopping %s", job_id)
            client.stop_job(job_id)
            info = _wait_for_job(client, job_id)
            exit_status = INTERRUPTED_EXIT_STATUS
    except (OSError, RuntimeError) as error:
        raise KndarError(
            f"{address}: lost the connection to job {job_id}, which may still be running ({error})"
        ) from error
    return SubmitResult(job_id, str(info.status), exit_status)


def _connect_client(address: str) -> Any:
    """Return a Jobs API client for `address`. `ADDRESS_VARIABLES` are hidden, as they would override it."""
    from ray.job_submission import JobSubmissionClient

    hidden_variables = {name: os.environ.pop(name) for name in ADDRESS_VARIABLES if name in os.environ}
    try:
        return JobSubmissionClient(address)
    finally:
        os.environ.update(hidden_variables)


async def _print_logs(client: Any, job_id: str) -> None:
    async for text in client.tail_job_logs(job_id):
        print(text, end="", file=sys.stderr, flush=True)


def _wait_for_job(client: Any, job_id: str) -> Any:
    while True:
        info = client.get_job_info(job_id)
        if info.status.is_terminal():
            return info
        time.sleep(POLL_INTERVAL_S)
