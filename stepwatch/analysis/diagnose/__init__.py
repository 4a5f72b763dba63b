"""From figures to a ledger and a verdict."""
