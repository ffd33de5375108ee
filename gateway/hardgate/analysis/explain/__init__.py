"""Traces a command, a trip or a stop through the ledger, from its cause to its final state."""
