"""The one way from a live step to its verdict, and from the verdict to pass, retry or block."""
