"""The sections of the report. Each has a run() that measures and returns its table."""
