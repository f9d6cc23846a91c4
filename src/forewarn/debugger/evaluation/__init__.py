"""`forewarn eval debugger`."""
