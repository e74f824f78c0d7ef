"""The text of a PDF."""

import threading
from contextlib import closing

from kernel_app.errors import ConfigError

_one_at_a_time = threading.Lock()
"""PDFium is not safe to use from two threads, even on different documents."""


def pdf_pages(data: bytes, *, max_chars: int = 10_000_000) -> list[str]:
    """The text of each page, which is empty for a scan. This blocks.

    Raises `ConfigError`, with the code `unreadable_pdf`, if it is damaged, needs a password or has over `max_chars`.
    """
    import pypdfium2 as pdfium

    pages, size = [], 0
    try:
        with _one_at_a_time, closing(pdfium.PdfDocument(data)) as document:
            for page in document:
                with closing(page):
                    text = page.get_textpage().get_text_range()
                # PDFium marks a hyphen that only breaks a word across lines.
                pages.append(text.replace("\r\n", "\n").replace("\ufffe", "").replace("\x02", "").strip())
                if (size := size + len(text)) > max_chars:
                    raise ConfigError(f"the PDF has over {max_chars:,} characters of text", code="unreadable_pdf")
    except pdfium.PdfiumError as error:
        locked = error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
        why = "the PDF needs a password" if locked else "it is not a PDF, or is damaged"
        raise ConfigError(why, code="unreadable_pdf") from error
    return pages
