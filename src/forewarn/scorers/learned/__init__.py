"""The scorer of `forewarn learn`: boosted trees over the checks' findings."""
