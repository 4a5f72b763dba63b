"""What it takes to live unnoticed in someone else's process."""
