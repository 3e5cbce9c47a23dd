"""The error that users see as a message, without a traceback."""

import errno

USER_ERROR_STATUS = 2


class FoxfleetError(Exception):
    """A mistake in the user's input or set-up. The message names the cause and, where it can, the remedy."""


def describe_user_error(error: Exception) -> str | None:
    """Return a message if the user can act on `error`, or None if it is a bug, which needs its traceback."""
    if isinstance(error, FoxfleetError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"cannot write {error.filename or 'a file'}: {error.strerror}"
    # torch reports a failed allocation as a RuntimeError.
    is_torch_allocation = isinstance(error, RuntimeError) and any(
        text in str(error) for text in ("can't allocate memory", "CUDA out of memory")
    )
    if isinstance(error, MemoryError) or is_torch_allocation:
        return (
            f"out of memory: {str(error).partition(chr(10))[0] or 'an allocation failed'}. Lower the network sizes, "
            "learner.batch_episodes or batch_steps, actor.games or fox.count_slots"
        )
    return None


def format_suggestion(word: str, choices: list[str]) -> str:
    """Return a message suffix that names the entry of `choices` closest to `word`, or all if none is close."""
    from difflib import get_close_matches

    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"the choices are {', '.join(choices) or 'none'}"
