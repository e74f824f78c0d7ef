import pytest

from kernel_app import ConfigError, pdf_pages


def test_each_page_gives_its_text(pdf):
    assert pdf_pages(pdf("One\nTwo", "", "A reim-\nbursement")) == ["One\nTwo", "", "A reimbursement"]


@pytest.mark.parametrize("data", [b"", b"hello", b"%PDF-1.4\n1 0 obj"])
def test_what_is_no_pdf_is_refused(data):
    with pytest.raises(ConfigError, match="not a PDF, or is damaged"):
        pdf_pages(data)


def test_a_pdf_that_needs_a_password_says_so(pdf):
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]/Root"
    with pytest.raises(ConfigError, match="needs a password"):
        pdf_pages(pdf("Secret").replace(b"/Root", lock.encode()))


def test_too_much_text_is_refused(pdf):
    with pytest.raises(ConfigError, match="over 5 characters"):
        pdf_pages(pdf("One", "Two"), max_chars=5)
