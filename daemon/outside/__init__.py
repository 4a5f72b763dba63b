"""Stack samples of processes that have no agent, or whose agent has fallen silent."""
