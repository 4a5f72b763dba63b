"""Lives in the training process. Standard library only; torch once the job has imported it."""
