"""What keeps going wrong, or nearly: grouped from a ledger, and saved as scenarios."""
