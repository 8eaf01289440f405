"""The one error that users are meant to see."""


class UserError(Exception):
    """Something the user can mend. The message gives the cause and the fix, and is shown without a trace."""
