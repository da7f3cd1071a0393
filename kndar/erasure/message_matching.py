"""Find a driver in free text, which has no ids to match.

Such text is a job's `error`, a nightly run's `reason`, a report's warnings, and a result's `set_aside`.
"""

import re

from kndar.erasure.subject import ErasureSubject

MIN_DISTINCTIVE_NAME_LENGTH = 3
# Most messages contain numbers and short words, so such a name matches only after one of these.
NAME_PREFIXES = ("driver", "of", "without")


def compile_mention_pattern(subject: ErasureSubject) -> re.Pattern[str]:
    """Return a pattern that matches the names, recordings and files of `subject` in a message."""
    phrases = [
        name for name in subject.names if len(name) >= MIN_DISTINCTIVE_NAME_LENGTH and not name.isdigit()
    ]
    phrases += [f"{prefix} {name}" for name in subject.names for prefix in NAME_PREFIXES]
    phrases += [f"recording {video_id}" for video_id in subject.video_ids]
    patterns = [rf"(?<![^\W_]){re.escape(phrase)}(?![^\W_])" for phrase in phrases]
    patterns += [rf"withdrawn drivers.*\b{re.escape(name)}\b" for name in subject.names]
    patterns += map(re.escape, subject.file_uris)
    return re.compile("|".join(patterns), re.IGNORECASE)
