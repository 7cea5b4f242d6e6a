"""The texts that every text service is sent. They are written for this project."""

# ruff: noqa: RUF001 (letters that look like others are the point)
import unicodedata
from typing import NamedTuple

EXAMPLE = "the invoice is due on friday"

# Lower case and ASCII, so that no tokenizer can get them wrong. Some are lukewarm on purpose:
# a classifier that is sure of a text hides what happened to it.
PLAIN = {
    "plain": EXAMPLE,
    "one_word": "umbrella",
    "question": "how do i reset my password",
    "praise": "a warm and funny story with a wonderful ending",
    "complaint": "the soup was cold and the waiter was rude to us",
    "lukewarm": "it is what it is",
    "mixed": "slow at first and a little long but not without its moments",
    "facts": "the train to the coast leaves from platform four and stops twice on the way",
    "recipe": "melt the butter then add flour and stir until the sauce is thick",
}
SPARE = (
    "the package arrived",
    "we will see",
    "an ordinary film about ordinary people",
    "not bad but not good",
    "there is a table in the room",
    "the meeting was moved to monday",
)
_OPENING = (
    "please find below the summary of our last meeting about the new office building and its "
)
SAME_START = (f"{_OPENING}lovely sunny garden", f"{_OPENING}terrible leaking roof")


class OddText(NamedTuple):
    text: str
    holds: str


_ACCENTS = "le café était naïve, señor, à côté de zürich"
ODD = {
    "capitals": OddText("NASA Hired Bill in May, and he LOVED it", "capital letters"),
    "shouting": OddText("NOT BAD BUT FAR TOO LONG", "only capital letters"),
    "accents": OddText(unicodedata.normalize("NFC", _ACCENTS), "composed accents"),
    "decomposed": OddText(unicodedata.normalize("NFD", _ACCENTS), "decomposed accents"),
    "german": OddText("Große Straße, Łódź, Ærø og İstanbul", "letters that are hard to fold"),
    "greek": OddText("Ο καιρός είναι καλός σήμερα", "Greek"),
    "cyrillic": OddText("Поезд снова опоздал на два часа", "Cyrillic"),
    "arabic": OddText("شكرا جزيلا على المساعدة", "Arabic"),
    "hebrew": OddText("החבילה הגיעה בזמן", "Hebrew"),
    "hindi": OddText("आज मौसम बहुत अच्छा है", "Devanagari"),
    "thai": OddText("อาหารร้านนี้อร่อยมาก", "Thai"),
    "chinese": OddText("我们明天去北京开会。", "Chinese"),
    "japanese": OddText("明日は雨が降ります。ガス代が高い", "Japanese"),
    "korean": OddText("오늘 회의는 세 시에 시작합니다", "Korean"),
    "emoji": OddText("it is what it is 🎉👍🏽 ❤️ 👨‍👩‍👧", "emoji"),
    "typography": OddText("“it’s ﬁne” — ½ of ｆｕｌｌ width… 5 m²", "ligatures and curly quotes"),
    "code": OddText('for (i = 0; i < n; i++) { a_b[i] += f("x\\n"); }', "source code"),
    "markup": OddText('<b>save 15%</b> &amp; pay <a href="x">today</a>!', "markup"),
    "numbers": OddText("order #4711 cost $1,299.50 on 2026-03-01 at 09:30", "digits and symbols"),
    "address": OddText("write to help@example.com or see https://example.com/a?b=c", "addresses"),
    "spaces": OddText("  first line\nsecond\tline\r\n and\u00a0more  ", "odd white space"),
    "invisible": OddText("zero\u200bwidth and soft\u00adhyphen", "invisible characters"),
    "long_word": OddText(f"a word {'pneumono' * 15} of great length", "a word of 120 letters"),
}  # fmt: skip

_SUBJECTS = ("the courier", "our landlord", "a new patient", "my neighbour", "the night shift")
GLAD = (
    "was delighted with the fine repair",
    "planted beautiful apple trees behind the school",
    "cooked a wonderful dinner for the whole street",
    "won the prize and thanked everyone warmly",
    "loved the bright rooms and the quiet garden",
    "sang happily all the way to the coast",
    "praised the kind and clever nurses",
)
GRIM = (
    "never paid the dreadful invoice",
    "crashed the broken van into a wall",
    "hated the filthy office and the stupid rules",
    "lost the lawsuit and went bankrupt",
    "found the awful software full of errors",
    "cancelled the useless contract in anger",
    "suffered through a miserable boring lecture",
)


def words_about(deeds: tuple[str, ...], count: int) -> list[str]:
    """As many words of sentences in one mood."""
    words: list[str] = []
    for n in range(count):
        words += f"{_SUBJECTS[n % len(_SUBJECTS)]} {deeds[n % len(deeds)]}".split()
        if len(words) >= count:
            break
    return words[:count]
