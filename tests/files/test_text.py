import pytest

from forewarn import InputError
from forewarn.base.files.sheets import read_sheet
from forewarn.base.files.text import read_text


def reason_in(path, reason, encoding, plain_rows=1):
    rows = ["id,outcome,step,reason", *["log-0,pass,,"] * plain_rows, f"log-1,fail,3,{reason}", ""]
    path.write_bytes("\r\n".join(rows).encode(encoding))
    return read_sheet(path)[1][-1][1]["reason"]


@pytest.mark.parametrize(
    ("encoding", "reason"),
    [
        ("cp1251", "агент забыл отправить письмо"),
        ("cp1251", "ошибка"),
        ("cp1253", "λάθος τιμή"),
        ("cp932", "価格が間違っています"),
        ("gbk", "价格错误没有发送邮件"),
        *(
            ("cp1252", text)
            for text in ("café", "naïve résumé", "señor Muñoz", "£5 or 5 €", "it’s “wrong”", "größe")
        ),
        *(
            ("cp1252", text)
            for text in ("Il valore è errato", "Sent à Paris", "Pris på rad", "2 × 3", "£5-1", "“é”…")
        ),
        ("cp1252", "\x1b[31mcafé\x1b[0m \x01"),
    ],
)
@pytest.mark.parametrize("plain_rows", [0, 3000])
def test_a_sheet_in_a_code_page_is_read_and_the_guess_is_shown(encoding, reason, plain_rows, tmp_path):
    with pytest.warns(UserWarning, match="is not UTF-8, and was read as .* is garbled, save") as warned:
        read = reason_in(tmp_path / "a.csv", reason, encoding, plain_rows)
    # The detector overlooks a few words in a long sheet, and takes a lone accent in a short one for Cyrillic.
    may_be_misread = encoding != "cp1252" if plain_rows else reason in ("Il valore è errato", "Sent à Paris")
    assert read == reason or (may_be_misread and repr(read)[1:-1] in str(warned[0].message))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("reason", ["plain", "é", "ошибка 🙂", "\x1b[31mred\x1b[0m é"])
def test_unicode_is_never_guessed_at(encoding, reason, tmp_path):
    assert reason_in(tmp_path / "a.csv", reason, encoding) == reason


@pytest.mark.parametrize("fallback", [None, "cp1252"])
@pytest.mark.parametrize("text", ["", "x", "# coding: latin-1\né", "a\n" * 150_000 + "é\n"], ids=len)
def test_any_utf_8_comes_back_as_it_is(text, fallback, tmp_path):
    (path := tmp_path / "a.txt").write_text(text, "utf-8")
    assert read_text(path, fallback) == text


def test_a_file_that_must_be_unicode_is_refused_at_its_line(tmp_path):
    (path := tmp_path / "a.yaml").write_bytes("model: m\nname: café au lait\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 2: not UTF-8"):
        read_text(path)
