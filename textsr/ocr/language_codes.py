"""ISO 639 codes for Tesseract's language names, which are the values of `--lang`."""

# As wordfreq spells them: `sh` is Serbo-Croatian in Latin letters, and `nb` is Norwegian.
ISO_CODES = {
    "bos": "sh", "bul": "bg", "cat": "ca", "ces": "cs", "dan": "da", "deu": "de", "deu_latf": "de", "ell": "el",
    "eng": "en", "fil": "fil", "fin": "fi", "fra": "fr", "frk": "de", "grc": "grc", "hrv": "sh", "hun": "hu",
    "ind": "id", "isl": "is", "ita": "it", "lat": "la", "lav": "lv", "lit": "lt", "mkd": "mk", "msa": "ms", "nld": "nl",
    "nor": "nb", "pol": "pl", "por": "pt", "ron": "ro", "rus": "ru", "slk": "sk", "slv": "sl", "spa": "es",
    "srp_latn": "sh", "swe": "sv", "tur": "tr", "ukr": "uk", "vie": "vi",
}  # fmt: skip
