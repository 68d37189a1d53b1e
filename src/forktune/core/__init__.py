"""The pure part: values, the log's events, their fold, and the engine. No I/O and no clock."""
