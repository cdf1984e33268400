"""Writes logs, the audit trail and telemetry."""
