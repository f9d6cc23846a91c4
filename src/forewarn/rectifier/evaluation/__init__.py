"""`forewarn eval rectifier` and `forewarn eval checker`."""
