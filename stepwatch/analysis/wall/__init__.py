"""The ledger of the wall clock: a device's activity says how much was lost and when, and stacks say where."""
