"""Formatting of a command's result as plain text."""

import sys
from typing import Any

from rich.console import Console
from rich.table import Column, Table

HEADLINE_METRICS = (
    "overlap",
    "f1",
    "precision",
    "recall",
    "labelled_time",
    "boundary_error_s",
    "false_events_per_hour",
    # Gestures
    "repetition_f1",
    "counts_within_one",
    "untaught_time_reported",
    # Identity
    "accuracy",
    "true_positive_rate",
    "true_negative_rate",
    # Gaze
    "auc",
    "distance",
    "angle_deg",
    "energy_accuracy",
    "box_accuracy",
    "top_k_box_accuracy",
)
PER_CLASS_COLUMNS = ("class_id", "class_name", "true_events", "precision", "recall")
MAX_ROWS = 40
NON_TERMINAL_WIDTH = 200
"""The table width in characters when stdout is not a terminal."""


def print_result(fields: dict[str, Any]) -> None:
    """Print the lists of rows in `fields` as tables, then its scalars, headline metrics and notes."""
    # Names come from users' files, so nothing is interpreted as markup.
    console = Console(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else NON_TERMINAL_WIDTH
    )
    for value in fields.values():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            _print_table(console, value, columns=tuple(value[0]))

    metrics = fields.get("metrics") or {}
    training_drivers = metrics.get("drivers_in_training")
    # Metrics on training drivers overestimate accuracy on new drivers, so they are omitted.
    # Gesture metrics are printed, since a gesture model is used by the person who provided its examples.
    is_gesture_result = "repetition_f1" in metrics
    if training_drivers and not is_gesture_result:
        metrics = {}
    if "per_class" in metrics:
        _print_table(console, metrics["per_class"], PER_CLASS_COLUMNS)

    summary = {name: value for name, value in fields.items() if isinstance(value, str | int)}
    summary.pop("error", None)  # it is printed to stderr
    summary |= _format_metrics(metrics)
    if training_drivers:
        names = ", ".join(training_drivers)
        summary["caution"] = (
            f"the model was trained on every labelled driver here, which inflates its metrics: {names}"
        )
    if unlearned_classes := fields.get("unlearned_classes"):
        summary["not learned"] = ", ".join(unlearned_classes)
    name_width = max(map(len, summary), default=0)
    for name, value in summary.items():
        print(f"{name.replace('_', ' '):{name_width}}  {value}")

    for line in (*fields.get("notes", ()), *fields.get("lines", ())):
        print(line)


def _format_metrics(metrics: dict[str, Any]) -> dict[str, str]:
    """Return the text of the headline metrics, their differences and their baselines, by row name."""
    rows = _format_headline_metrics(metrics)
    for name, text in _format_headline_metrics(metrics.get("difference", {})).items():
        rows[f"difference in {name}"] = text
    for name, errors in metrics.get("baselines", {}).items():
        rows[f"baseline: {name}"] = f"distance {errors['distance']:.3f}, angle {errors['angle_deg']:.1f}"
    return rows


def _format_headline_metrics(metrics: dict[str, Any]) -> dict[str, str]:
    """Return the text of each of `HEADLINE_METRICS` that has a value, with its interval if it has one."""
    rows = {}
    for name in HEADLINE_METRICS:
        if metrics.get(name) is None:
            continue
        rows[name] = _format_value(metrics[name])
        if interval := metrics.get("intervals", {}).get(name):
            lower, upper = interval
            rows[name] += f" ({lower:.3f} to {upper:.3f})"
    return rows


def _print_table(console: Console, rows: list[dict[str, Any]], columns: tuple[str, ...]) -> None:
    headings = (Column(column.replace("_", " "), overflow="fold") for column in columns)
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows[:MAX_ROWS]:
        table.add_row(*(_format_value(row[column]) for column in columns))
    omitted_count = len(rows) - MAX_ROWS
    console.print(table, f"... and {omitted_count} more; --json lists all\n" if omitted_count > 0 else "")


def _format_value(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.3f}"
    return str(value)
