"""From a text file's bytes to UTF-8.

Any bytes are valid in most legacy encodings, and a few names are too little for a detector to choose among
them. So only Windows-1252 is ever assumed, only where chardet finds it likely, and never without saying so.
"""

import codecs
import logging
import re
from contextlib import suppress
from pathlib import Path

import chardet

from evenvoice.errors import UserError

log = logging.getLogger(__name__)

BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
WAY_OUT = "Save it as CSV (UTF-8), or name its encoding to `evenvoice import table --encoding`."
# What Excel saves as CSV: on Windows, and in its DOS and Macintosh forms.
_CODE_PAGES = [f"cp{number}" for number in (*range(1250, 1259), 874, 932, 949, 950, 850)]
_CODE_PAGES += ["gb18030", "mac-roman"]
# Windows-1252 is by far the most common, so it needs only this share of the best guess's score.
_LEAST_SHARE = 0.5
_WORD_WITH_HIGH_BYTES = re.compile(rb"(?<![@-~])[@-~]*+[\x80-\xff][@-~\x80-\xff]*")


def as_utf8(path: Path, content: bytes, encoding: str | None = None) -> bytes:
    """Without a byte order mark. Such a mark outranks `encoding`."""
    encoding = next((name for mark, name in BYTE_ORDER_MARKS.items() if content.startswith(mark)), encoding)
    if encoding:
        try:
            content = content.decode(encoding).encode()
        except LookupError as error:
            raise UserError(f"There is no encoding {encoding!r}. Try cp1251, cp932 or gbk.") from error
        except UnicodeError as error:
            raise UserError(f"{path} is not valid {encoding} ({error}). {WAY_OUT}") from error
    if b"\0" in content:
        line = content.count(b"\n", 0, content.index(b"\0")) + 1
        raise UserError(f"{path}, row {line}: a NUL byte, so the file is damaged or not text. {WAY_OUT}")
    with suppress(UnicodeDecodeError):
        if content.isascii() or content.decode():
            return content.removeprefix(codecs.BOM_UTF8)
    return _western(path, content).encode()


def _western(path: Path, content: bytes) -> str:
    # Ids and numbers would drown the few words that tell.
    words = list(dict.fromkeys(_WORD_WITH_HIGH_BYTES.findall(content)))
    guess = _likely_encoding(b" ".join(words))
    for word in words:
        western = word.decode("cp1252", "replace")
        if "\ufffd" not in (as_written := word.decode(errors="replace")):
            doubt = f"{as_written[:40]!r} is in UTF-8, but other text is not"
        elif guess and (likely := word.decode(guess, "replace")) != western:
            doubt = f"a word may be {likely[:40]!r} ({guess}) or {western[:40]!r} (Windows-1252)"
        elif "\ufffd" in western or (not guess and any(map(str.isalpha, western))):
            doubt = f"it is not UTF-8, and Windows-1252 would give {western[:40]!r}"
        else:
            continue
        line = content.count(b"\n", 0, content.index(word)) + 1
        raise UserError(f"{path}, row {line}: the encoding is unclear: {doubt}. {WAY_OUT}")
    log.warning(
        "%s is not UTF-8, and is read as Windows-1252. If %s is misspelled, the encoding is another. %s",
        path,
        ", ".join(repr(word.decode("cp1252")[:40]) for word in words[:3]),
        WAY_OUT,
    )
    return content.decode("cp1252")


def _likely_encoding(sample: bytes) -> str | None:
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_CODE_PAGES, no_match_encoding=None
    )
    best, western = guesses[0], sample.decode("cp1252", "replace")
    close = (one["encoding"] for one in guesses if one["confidence"] >= _LEAST_SHARE * best["confidence"])
    agrees = any(name and sample.decode(name, "replace") == western for name in close)
    return "cp1252" if agrees else best["encoding"]
