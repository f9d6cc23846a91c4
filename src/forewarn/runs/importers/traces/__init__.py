"""OpenTelemetry traces: envelopes to spans, spans to messages, and messages to one run for each trace."""
