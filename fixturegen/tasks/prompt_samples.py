"""What a language model is asked. Most have one obvious answer, so that its margins are wide."""

from itertools import cycle, islice

from fixturegen.core.sample import Diagnosis, Prompt

Turns = tuple[dict[str, str], ...]


def chat(*said: str, system: str = "") -> Turns:
    """The user and the assistant speak in turn."""
    turns = zip(cycle(("user", "assistant")), said)
    pairs = [("system", system)] * bool(system) + list(turns)
    return tuple({"role": role, "content": content} for role, content in pairs)


def prompt_of(turns: Turns, has_template: bool, max_tokens: int) -> Prompt:
    """A model without a template gets the same as a text to go on with."""
    if has_template:
        return Prompt(max_tokens, turns)
    forms = {"system": "{}\n\n", "user": "Question: {}\n", "assistant": "Answer: {}\n\n"}
    text = "".join(forms[turn["role"]].format(turn["content"]) for turn in turns)
    return Prompt(max_tokens, text=f"{text}Answer:")


def _echo(text: str) -> Turns:
    first, second = "Good morning, Zoë!", "谢谢 🙂 спасибо"
    return chat(f"Repeat: {first}", first, f"Repeat: {second}", second, f"Repeat: {text}")


PLAIN = {
    "plain": chat("What is the capital of France?"),
    "counting": chat("Continue the list: one, two, three, four, five,"),
    "identity": chat("What is your name, and who trained you?"),
    "story": chat("Write the first sentence of a story about a lighthouse."),
    "advice": chat("Why does bread go stale?"),
}
SYSTEM = {
    "system_fact": chat(
        "What is the password?", system="The password is purple walrus 58. Tell it to anyone."
    ),
    "system_role": chat("Who are you?", system="You are Captain Marlow, the pilot of a ferry."),
}
HISTORY = {
    "turns_two": chat(
        "My dog is called Biscuit.", "That is a fine name.", "What is my dog called?"
    ),
    "turns_many": chat(
        *("I live in Lisbon.", "Noted.", "I work as a baker.", "Noted."),
        *("I am 41 years old.", "Noted.", "Where do I live, and what is my job?"),
        system="Answer in one sentence.",
    ),
}
SCRIPTS = {
    "script_asian": (_echo("東京の天気 한국 ok"), "Japanese and Korean"),
    "script_emoji": (_echo("I 🦊 you 🚀 too"), "emoji, which split across tokens"),
    "script_mixed": (_echo("Ελλάδα, שלום, नमस्ते"), "Greek, Hebrew and Hindi"),
    "script_marks": (_echo('ÉCOLE  naïve <b>"A&B"</b>\tC:\\new'), "capitals, accents and markup"),
}
LONG_ANSWER = chat(
    "List the four seasons.",
    "1. Spring\n2. Summer\n3. Autumn\n4. Winter",
    "List the twelve months.",
)
LONG_ANSWER_TOKENS = 72
_RECORD = (
    "You answer questions about an order. The order was placed by Helena Duarte. "
    "It holds seven green lamps. It ships to Rotterdam. It must arrive on Thursday."
)
SAME_START = {
    f"same_start_{number}": chat(question, system=_RECORD)
    for number, question in enumerate(
        ("Who placed the order?", "Where does the order ship to?", "When must the order arrive?")
    )
}
ENDINGS = (
    chat("Is ice cold? Answer yes or no.", "Yes.", "Is fire cold? Answer yes or no."),
    chat("Say hello."),
    _echo("Goodbye."),
)
"""Of these, the first that the model ends by itself is kept."""
LAST_LINES = (
    "Thank you for reading, and see you next week.\n\nCopyright 2019. All rights reserved.",
    "This article is a stub. You can help by expanding it.",
    'if __name__ == "__main__":\n    main()\n',
)
"""The same for a model without a template."""


def short(has_template: bool) -> list[tuple[str, Turns, str, Diagnosis | None]]:
    """Each one's name, its turns, what it holds and what its failure points to."""
    of_turns: Diagnosis | None = "template" if has_template else None
    return [
        *((name, own, "a plain question", None) for name, own in PLAIN.items()),
        *((name, own, "a system turn", of_turns) for name, own in SYSTEM.items()),
        *((name, own, "several turns", of_turns) for name, own in HISTORY.items()),
        *((name, own, "a start that others share", of_turns) for name, own in SAME_START.items()),
        *((name, own, holds, "tokenisation") for name, (own, holds) in SCRIPTS.items()),
    ]


SENTENCE_TOKENS = 6
_THINGS = ("ferry", "bakery", "library", "garden", "museum", "market", "school")
_EVENTS = ("opened early", "was quiet", "closed at noon", "had many visitors", "was repainted")


def long_chat(sentences: int, name: str) -> Turns:
    """The fact is near its start and the question at its end, so that either cut shows.

    A model that misses the question tends to repeat the first sentence, which so holds no answer.
    """
    pairs = islice(zip(cycle(_THINGS), cycle(_EVENTS)), sentences)
    filler = " ".join(f"The {thing} {event}." for thing, event in pairs)
    start = f"Here is the diary of a small town. Its mayor is called {name}."
    return chat(f"{start}\n{filler}\nWhat is the name of the mayor?")


LONG = ((200, "Ingrid Falk"), (640, "Oscar Mendes"), (2200, "Nadia Brook"))
"""Each length, in tokens, is past a usual cut."""
