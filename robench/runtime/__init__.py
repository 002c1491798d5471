"""Rows, keyed noise and the device."""
