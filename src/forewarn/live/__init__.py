"""Getting a live step's verdict in time, and deciding whether the step passes, is retried or is blocked."""
