"""The one form into which every trace is read."""
