"""What the files beside a tokenizer's vocabulary say about it, in transformers' order of precedence."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from tokenizers import AddedToken, Tokenizer

from palmtop.errors import ModelError
from palmtop.importers.companions import find_companion
from palmtop.importers.config import Config
from palmtop.importers.file_names import (
    ADDED_TOKENS,
    CONFIG,
    MODULES,
    SENTENCE_ENCODER_CONFIG,
    SPECIAL_TOKENS,
    TOKENIZER_CONFIG,
)

_DECODER = "added_tokens_decoder"
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_NO_LIMIT = 1e9  # transformers saves 1e30 for a tokenizer that has no limit

# A kind is the name of transformers' class, without "Tokenizer". These classes take tokenizer.json as it is.
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_BERT_KINDS = ("Bert", "ConvBert", "DistilBert", "Electra", "LayoutLM", "MobileBert", "SqueezeBert")
_KIND_OF_MODEL = {
    **{kind.lower(): kind for kind in (*_BERT_KINDS, "MPNet", "Roberta", "Bart", "Longformer", "GPT2", "Albert")},
    **dict.fromkeys(("ernie", "megatron-bert", "nomic_bert"), "Bert"),
    "xlm-roberta": "XLMRoberta",
    "deberta-v2": "DebertaV2",
}

_BERT_TOKENS = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_ROBERTA_TOKENS = {
    "bos": "<s>", "eos": "</s>", "unk": "<unk>", "sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>",
}  # fmt: skip
_DEFAULT_TOKENS = {
    **dict.fromkeys(_BERT_KINDS, _BERT_TOKENS),
    **dict.fromkeys(("Roberta", "Bart", "Longformer", "XLMRoberta"), _ROBERTA_TOKENS),
    "MPNet": _ROBERTA_TOKENS | {"unk": "[UNK]"},
}


class TokenizerSettings:
    """The settings of one model's tokenizer. `default_kind` applies if no file names the tokenizer's class."""

    def __init__(self, location: Path | str, default_kind: str = "") -> None:
        self._location = location
        self._is_reachable = True
        self.config = self._read(TOKENIZER_CONFIG)
        self.is_known = self._is_reachable
        """False if the hub's cache lacks the main settings, and the hub is out of reach."""
        self.kind = self._find_kind(default_kind)
        """The tokenizer's class, such as "Bert". It is empty if tokenizer.json is to be used as it is."""
        # Older releases of transformers kept in two more files what is now in `added_tokens_decoder`.
        is_old = _DECODER not in self.config
        self._special_tokens_map = self._read(SPECIAL_TOKENS) if is_old else _no_settings()
        self._added_tokens_file = self._read(ADDED_TOKENS) if is_old else _no_settings()
        self._sentence_config = self._read(SENTENCE_ENCODER_CONFIG) if self._find(MODULES) else _no_settings()

    @property
    def is_wordpiece(self) -> bool:
        return self.kind in (*_BERT_KINDS, "MPNet")

    @property
    def lowercases_sentences(self) -> bool:
        """Whether sentence-transformers lowercases each text before the tokenizer sees it."""
        return self._sentence_config.flag("do_lower_case", False)

    @property
    def longest_text(self) -> int | None:
        """The most tokens that a text may have, special tokens included, or None if no file sets a limit."""
        limits = (self._sentence_config, "max_seq_length"), (self.config, "model_max_length"), (self.config, "max_len")
        longest = next((config.number(key, 0) for config, key in limits if key in config), _NO_LIMIT)
        return int(longest) if 1 <= longest < _NO_LIMIT else None

    def truncation_side(self, stored: Tokenizer) -> str:
        """The end from which a long text loses tokens, "left" or "right". `stored` is read from tokenizer.json."""
        default = stored.truncation["direction"] if stored.truncation else "right"
        return self.config.choice("truncation_side", ("left", "right"), default)

    def token(self, role: str) -> str:
        """The text of the special token with a role such as "cls", or an empty string if there is none."""
        token = self._token_for(role)
        return str(token.content) if token else ""

    def added_tokens(self, stored: Mapping[int, AddedToken]) -> list[AddedToken]:
        """The tokens to add, in the order that gives them their ids. `stored` has those of tokenizer.json, by id."""
        special = [token for role in _ROLES if (token := self._token_for(role))] + list(self._other_special_tokens())
        if _DECODER in self.config:
            by_id = self._tokens_in_decoder() if self.kind else {**stored, **self._tokens_in_decoder()}
        else:
            texts = {token.content for token in special}
            by_id = {
                self._added_tokens_file.integer(text, minimum=0): _plain_token(text, text in texts)
                for text in self._added_tokens_file
            }
            by_id |= stored
        tokens = {token.content: token for _, token in sorted(by_id.items())}
        for token in special:
            tokens.setdefault(token.content, token)
        return list(tokens.values())

    def _find_kind(self, default: str) -> str:
        name = self.config.string("tokenizer_class", "")
        # With no settings at all, a tokenizer.json says more about the model than the defaults of a class do.
        if not name and (default or list(self.config)):
            model = self._read(CONFIG)
            name = model.string("tokenizer_class", _KIND_OF_MODEL.get(model.string("model_type", ""), default))
        name = name.removesuffix("Fast")
        return "" if name in _GENERIC_CLASSES else name.removesuffix("Tokenizer")

    def _tokens_in_decoder(self) -> dict[int, AddedToken]:
        decoder = self.config.section(_DECODER)
        if not all(number.isdecimal() for number in decoder):
            raise self.config.invalid(_DECODER, "an object of tokens by their ids")
        return {int(number): _read_token(decoder, number, special=False) for number in decoder}

    def _token_for(self, role: str) -> AddedToken | None:
        for config in self._special_tokens_map, self.config:
            if f"{role}_token" in config:
                return _read_token(config, f"{role}_token", special=True)
        default = _DEFAULT_TOKENS.get(self.kind, {}).get(role)
        return _plain_token(default, special=True) if default else None

    def _other_special_tokens(self) -> Iterator[AddedToken]:
        for config in self.config, self._special_tokens_map:
            for key in "extra_special_tokens", "additional_special_tokens":
                tokens = config.entries(key)
                yield from (_read_token(tokens, name, special=True) for name in tokens)

    def _read(self, name: str) -> Config:
        return Config(path) if (path := self._find(name)) else _no_settings()

    def _find(self, name: str) -> Path | None:
        try:
            return (
                find_companion(self._location, name, is_rare=name != TOKENIZER_CONFIG) if self._is_reachable else None
            )
        except ModelError:  # A model that was cached without these files must still run offline.
            self._is_reachable = False
            return None


def _no_settings() -> Config:
    return Config(Path(), {})


def _plain_token(text: str, special: bool) -> AddedToken:
    return AddedToken(text, special=special, normalized=not special)


def _read_token(config: Config, key: str, special: bool) -> AddedToken:
    """Read a token, which is saved as its text or as an object that also says how it is matched."""
    if not config.has_section(key):
        return _plain_token(config.string(key, ""), special)
    token = config.section(key)
    special = special or token.flag("special", False)
    matching = {name: token.flag(name, False) for name in ("single_word", "lstrip", "rstrip")}
    normalized = token.flag("normalized", not special)
    return AddedToken(token.string("content", ""), special=special, normalized=normalized, **matching)
