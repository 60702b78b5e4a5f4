"""Why the server cannot start."""

from pathlib import Path


class StartError(Exception):
    """The message names the cause and the remedy."""


def unusable_data_dir(data_dir: Path, error: Exception) -> StartError:
    return StartError(
        f"cannot keep state in {data_dir}: {error}; make that folder and its files writable, "
        "or move it and set data_dir"
    )
