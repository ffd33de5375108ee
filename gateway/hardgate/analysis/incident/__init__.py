"""An incident or a run as one page, from the ledger and the flight recorder."""
