"""Windows on Ascend NPUs."""
