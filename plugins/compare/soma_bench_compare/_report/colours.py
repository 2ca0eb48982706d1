"""A look of its own for each arm, however many there are. The baseline alone is grey."""

from __future__ import annotations

from string import ascii_uppercase

_GREY = "light-dark(#697386, #a3adbf)"
_CHOSEN = (
    "light-dark(#2563eb, #6ea2ff)",
    "light-dark(#d9620a, #ff9f57)",
    "light-dark(#9b3fd6, #cf92ff)",
    "light-dark(#0b8f96, #45cfd6)",
    "light-dark(#cf2f83, #ff86c1)",
    "light-dark(#5f8a00, #a4d43c)",
    "light-dark(#7a4a21, #e8d27a)",
)
_DASHES = ("none", "7 4", "2 4")
_MOST_WITHOUT_LETTERS = 4


def letters(arms: int) -> list[str]:
    """For each arm. They are empty while there are so few that colours tell them apart."""
    return [_letter(number) if arms > _MOST_WITHOUT_LETTERS else "" for number in range(arms)]


def style(arms: int) -> str:
    """The classes `arm0`, `arm1` and so on."""
    rules = []
    for number, letter in enumerate(letters(arms)):
        dashes = _DASHES[number % len(_DASHES)] if letter else "none"
        look = f'--arm: {_colour(number, arms)}; --dashes: {dashes}; --letter: "{letter}";'
        rules.append(f".arm{number} {{ {look} }}")
    return "\n".join(rules)


def _colour(number: int, arms: int) -> str:
    if number == 0:
        return _GREY
    if arms - 1 <= len(_CHOSEN):
        return _CHOSEN[number - 1]
    # Evenly round the circle of hues, where neighbours differ in lightness too.
    hue = (220 + 360 * (number - 1) / (arms - 1)) % 360
    light, dark = (40, 74) if number % 2 else (26, 60)
    return f"light-dark(hsl({hue:.1f} 75% {light}%), hsl({hue:.1f} 80% {dark}%))"


def _letter(number: int) -> str:
    """A to Z, and then AA, as a spreadsheet names its columns."""
    rounds, place = divmod(number, len(ascii_uppercase))
    return (_letter(rounds - 1) if rounds else "") + ascii_uppercase[place]
