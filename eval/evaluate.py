"""A checkpoint in; Exact-F1, FAR and ASS out. The same as `forewarn eval auditor`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("eval", "auditor")
