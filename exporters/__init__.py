"""The metric catalogue, and what is made from a snapshot."""
