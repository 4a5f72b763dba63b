class UserError(Exception):
    """Ends a command with one line on standard error. Status 2 is bad input; 1 is any other failure."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status
