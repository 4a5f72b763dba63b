"""Measures what a device really reaches."""

ARITHMETICS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8", "sparse_fp16")
LINKS = ("dram", "l2", "host_to_device", "device_to_host")
