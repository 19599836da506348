"""Admission: turns whatever producers send into one canonical command or a refusal. It keeps no state."""
