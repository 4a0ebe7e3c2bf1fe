"""The built-in texts on which text models are timed and their accuracy is checked."""

import tomllib
from importlib.resources import files


def sample_texts() -> list[str]:
    """Model-written texts, from one word to more than 512 tokens. Truncate them to the model's longest length."""
    texts: list[str] = tomllib.loads((files(__package__) / "samples.toml").read_text(encoding="utf-8"))["texts"]
    return texts
