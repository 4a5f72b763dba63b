"""FLOPs and bytes, against what a device can do."""
