"""From a text file's bytes to UTF-8.

Any bytes are valid in most legacy encodings, and a few names are too little for a detector to tell them
apart. So only Windows-1252 is ever assumed, only where the result is spelled like a Western language,
and never without saying so.
"""

import codecs
import logging
import re
from contextlib import suppress
from pathlib import Path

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
_CAPITAL = "À-ÖØ-ÞŠŽŸŒ"
_ACCENTED = f"{_CAPITAL}ß-öø-ÿšžœ"
_ODD_SIGN = "ƒ†‡ˆ‰˜¤¥¦¨¬¯¸¶¹³¼½¾£±÷‚‹›"  # noqa: RUF001
_WORD_WITH_HIGH_BYTES = re.compile(r"(?<![A-Za-z])[A-Za-z]*+[^\x00-\x7f][A-Za-z\x80-\uffff]*")
# One such word is needed. In Shift-JIS, GBK and Big5, two ASCII letters seldom follow each other.
_WESTERN = re.compile(rf"[A-Za-z]{{2}}|^[A-Za-z][{_ACCENTED}]|^[°µ][A-Za-z]$|^[^{_ACCENTED}]$")
_NOT_WESTERN = re.compile(
    rf"\ufffd|[^\x00-\x7f]{{4}}|[{_ACCENTED}]{{3}}"
    rf"|^(?=.*[{_ACCENTED}])[^A-Za-z]{{2,}}$"  # Cyrillic, Greek and Chinese words have no ASCII letter.
    rf"|[{_ODD_SIGN}][A-Za-z\x80-\x9f\xa1-\uffff]|.[{_ODD_SIGN}](?<!m³)(?<!\xa0.)"
    rf"|[a-z][{_CAPITAL}]|.[ŸŽ][a-z]"
    rf"|[ÂÃ][^\x00-\x7f{_ACCENTED}]|â€"  # The rest of the file is UTF-8.
)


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
    return _western(path, content.decode("cp1252", errors="replace")).encode()


def _western(path: Path, text: str) -> str:
    words = list(dict.fromkeys(_WORD_WITH_HIGH_BYTES.findall(text)))
    suspects = filter(_NOT_WESTERN.search, words) if any(map(_WESTERN.search, words)) else iter(words)
    if foreign := next(suspects, None):
        line = text.count("\n", 0, text.index(foreign)) + 1
        raise UserError(
            f"{path}, row {line}: the encoding is neither UTF-8 nor Windows-1252, which would give "
            f"{foreign[:40]!r}. {WAY_OUT}"
        )
    examples = ", ".join(repr(word[:40]) for word in words[:3])
    log.warning(
        "%s is not UTF-8, and is read as Windows-1252. If %s is misspelled, the encoding is another. %s",
        path,
        examples,
        WAY_OUT,
    )
    return text
