"""Validate labels against the duration of their recording, which is known only after extraction."""

from dataclasses import replace

from kndar.core.spans import subtract_spans
from kndar.pipeline.records import ExtractedRecording
from kndar.pipeline.skipped_inputs import SkipCode, SkippedInput

# Annotators round the end of a label, and views differ slightly in duration.
END_TOLERANCE_S = 10


def validate_labels(extracted: ExtractedRecording) -> ExtractedRecording:
    """Drop the labels past the end. If half or more are, assume a wrong unit and drop all."""
    recording = extracted.recording
    duration_s = extracted.summary.duration_s
    invalid = [
        label
        for label in recording.labels
        if label.start_s >= duration_s or label.end_s > duration_s + END_TOLERANCE_S
    ]
    if not invalid or extracted.file_errors:  # if a file is missing or truncated, the labels may be right
        return extracted
    message = (
        f"recording {recording.video_id} ends at {duration_s:.1f} s, "
        f"but has a label from {invalid[0].start_s:g} to {invalid[0].end_s:g} s"
    )
    if 2 * len(invalid) >= len(recording.labels):
        message += "; its labels are left out, as they may be in frames or milliseconds"
        recording = replace(recording, labels=(), covered_spans=())
    else:
        message += ", which is left out"
        invalid_spans = [label.span for label in invalid]
        recording = replace(
            recording,
            labels=tuple(label for label in recording.labels if label not in invalid),
            covered_spans=tuple(
                part for span in recording.covered_spans for part in subtract_spans(span, invalid_spans)
            ),
        )
    error = SkippedInput.from_recording(recording, SkipCode.LABELS_OUT_OF_RANGE, message)
    return replace(extracted, recording=recording, label_error=error)
