"""The viewer: a small API over the files that it was given, and a page with no build step."""
