"""Whole files in and out."""

import io
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

from marginalize.errors import ModelError

FilePath = str | os.PathLike[str]
MAX_FILE_BYTES = 100 * 2**20
_PICTURES = (".png", ".pdf", ".svg")


def read_text(path: FilePath, limit: int = MAX_FILE_BYTES) -> str:
    """The text of a UTF-8 file of at most `limit` bytes, without its byte-order mark."""
    try:
        with Path(path).open("rb") as file:
            # A pipe has no size to ask for, so it is read up to the limit.
            if os.fstat(file.fileno()).st_size <= limit and len(data := file.read(limit + 1)) <= limit:
                return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ModelError(
            f'{path}, line {line}: this is not UTF-8 text; save it as UTF-8 (in Excel, as "CSV UTF-8")'
        ) from None
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"cannot read {path}: {_cause(error)}") from None
    raise ModelError(f"{path} is too large: the limit is {limit:,} bytes")


def write_atomically(path: FilePath, content: str | bytes) -> None:
    """Write a whole file, text as UTF-8. After any failure the file is as it was before."""
    try:
        data = content.encode() if isinstance(content, str) else content
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(data)  # a device or a pipe is written to, never replaced
        else:
            _replace(Path(os.path.realpath(path)), data)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot write {path}: {_cause(error)}") from None


def picture_format(path: FilePath) -> str:
    if (suffix := Path(path).suffix.lower()) not in _PICTURES:
        raise ModelError(
            f"a picture's file name must end in {', '.join(_PICTURES)}, but got {str(path)[:80]!r}"
        )
    return suffix[1:]


def write_figure(path: FilePath, figure: Any) -> None:
    """Save a matplotlib figure, whole or not at all."""
    figure.savefig(picture := io.BytesIO(), format=picture_format(path), dpi=150)
    write_atomically(path, picture.getvalue())


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                target.open("ab").close()  # renaming would get round a write-protected file
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
