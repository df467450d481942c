"""Plain text in any script as ReportLab paragraphs."""

import re
import unicodedata
from functools import cache
from html import escape
from importlib.resources import files
from itertools import groupby
from typing import Any

from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Paragraph

TEXT_FONT, HEADING_FONT = "NotoSans", "Helvetica-Bold"
# PDF viewers supply these fonts. A codec's repertoire stands for its font's.
CJK_FONT_CODECS = {
    "HeiseiKakuGo-W5": "shift_jis",
    "STSong-Light": "gbk",
    "HYGothic-Medium": "cp949",
}
# Noto Sans has Devanagari glyphs, which are wrong without shaping. ReportLab maps only the BMP.
UNSUPPORTED_CHARACTERS = re.compile("[\u0900-\u097f\U00010000-\U0010ffff]")
REPLACEMENT = "\N{REPLACEMENT CHARACTER}"

pdfmetrics.registerFont(
    TTFont(TEXT_FONT, str(files("fontpkg_noto_sans") / "files" / "NotoSans[wdth,wght].ttf"))
)
for _name in CJK_FONT_CODECS:
    pdfmetrics.registerFont(UnicodeCIDFont(_name))


class TextParagraph(Paragraph):
    """If `actual_text` is set, copying and searching give it in place of the drawn glyphs."""

    actual_text = ""

    def draw(self) -> None:
        if self.actual_text:
            encoded = self.actual_text.encode("utf-16-be", "replace").hex()
            self.canv.addLiteral(f"/Span <</ActualText <feff{encoded}>>> BDC")
        super().draw()
        if self.actual_text:
            self.canv.addLiteral("EMC")


@cache
def _select_font(character: str) -> str | None:
    if UNSUPPORTED_CHARACTERS.match(character):
        return None
    if ord(character) in pdfmetrics.getFont(TEXT_FONT).face.charToGlyph:
        return TEXT_FONT
    return next(
        (f for f, codec in CJK_FONT_CODECS.items() if character.encode(codec, "ignore")), None
    )


def create_paragraph(text: str, size: float, *, heading: str = "", prefix: str = "") -> Any:
    """`text` is plain. `heading`, in bold, is Latin-1 text, and `prefix` is ReportLab markup."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    markup, is_complete = f'{prefix}<font name="{HEADING_FONT}">{escape(heading)}</font> ', True
    for font, characters in groupby(text, _select_font):
        run = "".join(characters)
        is_complete &= font is not None
        run = escape(run) if font else REPLACEMENT * len(run)
        markup += f'<font name="{font or TEXT_FONT}">{run}</font>'
    style = ParagraphStyle("text", fontName=TEXT_FONT, fontSize=size, leading=1.25 * size)
    paragraph = TextParagraph(markup, style)
    paragraph.actual_text = "" if is_complete else f"{heading} {text}".strip()
    return paragraph
