"""The HTTP service, and the launcher for vLLM engines."""
