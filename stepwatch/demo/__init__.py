"""The job that `stepwatch demo` runs."""
