"""Real programs that the tests start and talk to."""
