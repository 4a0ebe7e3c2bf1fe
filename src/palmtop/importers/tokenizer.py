"""Finds and reads the tokenizer that came with a model."""

from pathlib import Path

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from palmtop.errors import ModelError
from palmtop.importers.companions import find_companion
from palmtop.importers.config import Config
from palmtop.importers.files import check_file
from palmtop.importers.repository import ADDED_TOKENS, TOKENIZER, TOKENIZER_CONFIG, VOCABULARY

# Other tokenizers keep a vocab.txt too, but split text in other ways.
_WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer")
_SPECIAL_TOKENS = ("unk", "cls", "sep", "pad", "mask")


def read_tokenizer(place: Path | str) -> Tokenizer | None:
    try:
        whole = find_companion(place, TOKENIZER)
        vocabulary = None if whole else find_companion(place, VOCABULARY)
        settings, added = (vocabulary and find_companion(place, name) for name in (TOKENIZER_CONFIG, ADDED_TOKENS))
    except ModelError:  # a model that was cached without its tokenizer must still run offline
        return None
    if vocabulary:
        return _read_wordpiece(vocabulary, Config(settings) if settings else Config(vocabulary, {}), added)
    return _read_whole(whole) if whole else None


def _read_whole(path: Path) -> Tokenizer:
    check_file(path)
    try:
        tokenizer: Tokenizer = Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # tokenizers raises nothing more specific
        raise ModelError(f"{path} is not a valid tokenizer ({error}). Download or save it again.") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _read_wordpiece(path: Path, config: Config, added: Path | None) -> Tokenizer | None:
    """BERT's tokenizer, or None if the vocabulary belongs to another kind."""
    if config.string("tokenizer_class", "BertTokenizer").removesuffix("Fast") not in _WORDPIECE_CLASSES:
        return None
    ids = _read_vocabulary(path)
    special = [_special_token(config, role) for role in _SPECIAL_TOKENS]
    unknown, first, last, *_ = special
    if not {unknown, first, last} <= ids.keys():
        return None
    lowercase = config.flag("do_lower_case", True)
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token=unknown))
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=config.flag("tokenize_chinese_chars", True),
        strip_accents=config.flag("strip_accents", lowercase),
        lowercase=lowercase,
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing((last, ids[last]), (first, ids[first]))
    tokenizer.add_special_tokens([token for token in special if token in ids])
    if added:
        added_ids = Config(added)
        tokenizer.add_tokens(sorted(set(added_ids) - ids.keys(), key=added_ids.integer))
    return tokenizer


def _read_vocabulary(path: Path) -> dict[str, int]:
    check_file(path)
    try:
        lines = path.read_text("utf-8-sig").removesuffix("\n").split("\n")
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not UTF-8 text. Download or save it again.") from None
    return {token: number for number, token in enumerate(lines)}


def _special_token(config: Config, role: str) -> str:
    key, usual = f"{role}_token", f"[{role.upper()}]"
    return config.section(key).string("content", usual) if config.has_section(key) else config.string(key, usual)
