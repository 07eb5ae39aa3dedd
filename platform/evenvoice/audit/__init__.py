"""Honest measurement of any model's predictions. It needs neither torch nor Ray."""

from evenvoice.audit.findings import Audit, audit

__all__ = ["Audit", "audit"]
