class TraceError(Exception):
    """A file that cannot be analysed. The message is one line that says why."""
