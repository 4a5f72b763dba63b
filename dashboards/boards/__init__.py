"""The dashboards, one in each module."""

from stepwatch.dashboards.boards import fleet, health, node, workload

BOARDS = (fleet.BOARD, workload.BOARD, node.BOARD, health.BOARD)
