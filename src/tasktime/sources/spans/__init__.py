"""Spans, from whatever tracing system, and the model calls among them."""
