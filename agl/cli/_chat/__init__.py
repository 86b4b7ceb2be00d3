"""The parts of `agl chat`."""
