"""Helpers of all benchmarks: timing a command, writing a table into the docs, and selecting sections."""

import argparse
import contextlib
import json
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
# Status 3 means that a command succeeded apart from skipped inputs.
SUCCESS_STATUSES = (0, 3)
# Ray puts the name of the running task function in a worker's process title.
WORKER_TITLE_SUBSTRING = "_run_batch"
MEMORY_POLL_INTERVAL_S = 1


class CommandMeasurement(NamedTuple):
    """The wall time and the parsed JSON output of a command."""

    elapsed_s: float
    result: dict
    peak_worker_mb: float
    """The largest resident set size of any Ray worker, or 0 if it was not measured."""


def measure_command(*command, measure_memory=False):
    """Run a command that prints JSON, and return its `CommandMeasurement`. Exit if the command fails."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start_time = time.perf_counter()
        peak_worker_bytes = 0
        process = psutil.Popen(list(map(str, command)), stdout=stdout, stderr=stderr)
        while measure_memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak_worker_bytes = max(peak_worker_bytes, _get_max_worker_bytes(process))
            time.sleep(MEMORY_POLL_INTERVAL_S)
        status = process.wait()
        elapsed_s = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if status not in SUCCESS_STATUSES:
            sys.exit(f"{command} exited with status {status}:\n{stderr.read().decode()}")
        return CommandMeasurement(elapsed_s, json.load(stdout), peak_worker_bytes / 2**20)


def _get_max_worker_bytes(process):
    descendants = process.children(recursive=True)
    workers = [child for child in descendants if WORKER_TITLE_SUBSTRING in " ".join(child.cmdline())]
    return max((worker.memory_info().rss for worker in workers), default=0)


def run_kndar(*arguments, measure_memory=False):
    """Run `kndar --json` with `arguments` in a subprocess, and return its `CommandMeasurement`."""
    return measure_command(sys.executable, "-m", "kndar", *arguments, "--json", measure_memory=measure_memory)


def publish_table(page_name, marker, header, rows):
    """Print a Markdown table, and write it between `<!-- marker -->` and `<!-- /marker -->` in a page."""
    table = ""
    for cells in (header, ["---"] * len(header), *rows):
        table += "| " + " | ".join(map(str, cells)) + " |\n"
    print(table, flush=True)
    page = DOCS_DIRECTORY / page_name
    old_table_pattern = rf"(?s)(?<=<!-- {marker} -->\n).*?(?=<!-- /{marker} -->)"
    page.write_text(re.sub(old_table_pattern, lambda _: table, page.read_text()))


def run_sections(description, *sections):
    """Parse the command line, and call the selected `sections` with the data directory and a store.

    The function `benchmark_NAME` is selected by the argument NAME.
    """
    sections_by_name = {section.__name__.removeprefix("benchmark_"): section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument(
        "sections", nargs="*", default=list(sections_by_name), help=", ".join(sections_by_name)
    )
    parser.add_argument("--store", help="the store to use; by default, a temporary directory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        for name in arguments.sections:
            sections_by_name[name](arguments.data, arguments.store or scratch_directory)
