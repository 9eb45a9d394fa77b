"""Creates and locks the run folder, and counts the attempts that have started."""

from __future__ import annotations

import mmap
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from textopt_core.errors import SetupError
from textopt_core.utils.options import option, python_only

JOURNAL = "journal.sqlite"
_COUNTER_BYTES = 8


class AttemptCounter:
    """Counts calls as they start, so that those lost to a kill are known afterwards.

    The count is in a memory-mapped file, which survives a kill without a second commit per call.
    """

    def __init__(self, memory: mmap.mmap | bytearray) -> None:
        self._memory = memory
        self.value = int.from_bytes(memory[:], "little")

    def add(self, count: int = 1) -> None:
        self.value += count
        self._memory[:] = self.value.to_bytes(_COUNTER_BYTES, "little")


def named_folder(run_dir: str | os.PathLike[str] | bool | None) -> Path | None:
    """The folder that the user named, if they did."""
    if run_dir is None or isinstance(run_dir, bool):
        return None
    return Path(run_dir).expanduser().absolute()


@contextmanager
def claim_folder(
    run_dir: str | os.PathLike[str] | bool | None,
) -> Iterator[tuple[Path | None, AttemptCounter]]:
    """Create the folder if need be, and lock it against other runs."""
    if run_dir is None or run_dir is False:
        yield None, AttemptCounter(bytearray(_COUNTER_BYTES))
        return
    from filelock import FileLock, Timeout

    with ExitStack() as held:
        try:
            folder = _create(named_folder(run_dir))
            held.enter_context(FileLock(folder / "lock", timeout=0, thread_local=False))
            for name in (JOURNAL, "attempts"):
                (folder / name).touch(mode=0o600)
            file = held.enter_context((folder / "attempts").open("r+b", buffering=0))
            file.write(file.read().ljust(_COUNTER_BYTES, b"\0")[file.tell() :])
            memory = held.enter_context(mmap.mmap(file.fileno(), _COUNTER_BYTES))
        except Timeout:
            raise SetupError(f"{option('run_dir')} {folder} is in use by another run.") from None
        except OSError as error:
            advice = f"Name another {option('run_dir')}{python_only(', or pass run_dir=None')}."
            raise SetupError(f"The run cannot be stored: {error}. {advice}") from error
        yield folder, AttemptCounter(memory)


def _create(folder: Path | None) -> Path:
    if folder is None:
        root = _create(Path(".textopt").absolute())
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=root))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(folder.iterdir()):  # or Git would ignore the user's own files too
        (folder / ".gitignore").write_text("*\n")
    return folder
