"""The errors that the command line prints without a traceback."""


class UserError(Exception):
    """A mistake in a user's input. The message names the file, row or key, and the way out."""


class TrialsFailed(Exception):
    """Some of a sweep's trials failed. The others' results are in the run folder."""
