"""Checks of a network: against its record, against another network, and against a port."""
