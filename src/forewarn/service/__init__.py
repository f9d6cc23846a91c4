"""The HTTP service, the proxy, the viewer, and the launcher for vLLM engines."""
