"""Random numbers, codes and symbols: the tokens that no language model can predict."""

import string
from random import Random

from textsr.data.synthetic.charset import SUBSCRIPTS, SUPERSCRIPTS, SYMBOLS

_UNITS = "m² cm³ km² µg µm CO₂ H₂O °C °F ‰ ½ ¼ € ₽ Ω kg mm % x"


def sample_string(random: Random, alphabet: str, min_length: int, max_length: int) -> str:
    return "".join(random.choices(alphabet, k=random.randint(min_length, max_length)))


def sample_number(random: Random) -> str:
    """Return an integer, amount, date, time or symbol, in one of the usual notations."""
    choice = random.choice
    integer = round(int(10 ** random.uniform(0, choice([2, 4, 7]))), -choice([0, 0, 0, 1, 1, 2, 3]))
    amount, separator = integer / 100, choice("//-.")
    day, month, year = random.randint(1, 31), random.randint(1, 12), random.randint(choice([1500, 1900]), 2040)
    formats = [
        lambda: f"{integer}",
        lambda: f"{integer}",
        lambda: f"{integer:,}",
        lambda: f"{random.randrange(10)}",
        lambda: f"{integer % 100}",
        lambda: f"{year}",
        lambda: f"{amount:.2f}",
        lambda: f"{amount % 100:.2f}",
        lambda: f"{amount:,.2f}",
        lambda: f"{amount % 100:.{random.randint(1, 4)}f}",
        lambda: f"{amount:,.2f}".translate(str.maketrans(",.", ".,")),
        lambda: f"{choice('$$$$€£¥--+#*@<>~=x')}{amount:,.{choice([0, 2])}f}",
        lambda: f"{amount % 100:.{random.randint(0, 2)}f}%",
        lambda: choice(["({:,})", "({})", "[{}]", "{}.", "{})", "{}x", "{}th", "{}°", "{},", "{}-", "{}/"]).format(
            integer % choice([30, 10**5])
        ),
        lambda: f"{day:02}{separator}{month:02}{separator}{choice([year, f'{year % 100:02}'])}",
        lambda: f"{month}/{day}/{year % 100:02}",
        lambda: f"{day % 24}:{random.randrange(60):02}" + choice(["", f":{random.randrange(60):02}", " PM", " am"]),
        lambda: f"{integer}{choice('-–/:')}{random.randrange(1000)}",
        lambda: sample_string(random, string.digits + "000", 3, 13),
        lambda: choice("$$---—–%&&*+=/<>§©®°•:|#@x"),
        lambda: choice(string.punctuation + SYMBOLS),
        lambda: choice(
            [
                f"{choice('₹₽₩₺€£±≤≥≈')}{amount:.2f}",
                f"{integer} {choice(_UNITS.split())}",
                choice(["10", "x", "e", f"{year}."]) + sample_string(random, SUPERSCRIPTS, 1, 2),
                "".join(choice("CHONSxa") + choice(SUBSCRIPTS) for _ in range(random.randint(1, 2))),
                choice(["I", "II", "III", "IV", "VI", "VII", "IX", "XI", "XIV", "ii", "iii", "iv"]) + choice(".., "),
            ]
        ),
    ]
    return choice(formats)()


def sample_code(random: Random, letters: str) -> str:
    """Return a serial number, an abbreviation, an internet address or a string of `letters`."""
    capitals, lowercase = string.ascii_uppercase, string.ascii_lowercase
    alphanumerics = capitals + string.digits * 3
    formats = [
        lambda: sample_string(random, alphanumerics, 2, 12),
        lambda: sample_string(random, capitals, 1, 5),
        lambda: random.choice("--/.:_").join(
            sample_string(random, alphanumerics, 1, 5) for _ in range(random.randint(2, 4))
        ),
        lambda: (
            sample_string(random, capitals, 1, 3)
            + random.choice(["", "-", " "])
            + sample_string(random, string.digits, 1, 9)
        ),
        lambda: sample_string(random, string.ascii_letters + string.digits, 1, 10),
        lambda: sample_string(random, letters, 1, 8).capitalize(),
        lambda: sample_string(random, letters + string.punctuation, 1, 6),
        lambda: random.choice("@./_").join(sample_string(random, lowercase, 2, 7) for _ in range(2)) + ".com",
        lambda: ".".join(sample_string(random, capitals, 1, 2)) + ".",
    ]
    return random.choice(formats)()
