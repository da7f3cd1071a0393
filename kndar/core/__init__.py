"""Types, spans, arrays, errors and limits that every layer uses. It imports no other kndar package."""
