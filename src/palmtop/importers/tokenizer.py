"""Finds and reads the tokenizer that came with a model, and applies its settings as transformers does."""

from pathlib import Path

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from palmtop.errors import ModelError
from palmtop.importers.companions import find_companion
from palmtop.importers.file_names import TOKENIZER, VOCABULARY
from palmtop.importers.files import check_file
from palmtop.importers.tokenizer_settings import TokenizerSettings


def read_tokenizer(location: Path | str) -> Tokenizer | None:
    try:
        tokenizer_file = find_companion(location, TOKENIZER)
        vocabulary = None if tokenizer_file else find_companion(location, VOCABULARY)
    except ModelError:  # a model that was cached without its tokenizer must still run offline
        return None
    if tokenizer_file:
        settings = TokenizerSettings(location)
        stored = _read_tokenizer_file(tokenizer_file)
    elif vocabulary:
        settings = TokenizerSettings(location, default_kind="Bert")
        # Other tokenizers keep a vocab.txt too, but split text in other ways.
        if not settings.is_wordpiece or not settings.is_known:
            return None
        ids = _read_vocabulary(vocabulary)
        if not {settings.token(role) for role in ("unk", "cls", "sep")} <= ids.keys():
            return None
        stored = Tokenizer(models.WordPiece(ids))
    else:
        return None
    tokenizer = _with_settings(stored, settings)
    tokenizer.truncation_side = settings.truncation_side(stored)  # type: ignore[attr-defined]
    tokenizer.model_max_length = settings.longest_text  # type: ignore[attr-defined]
    return tokenizer


def _read_tokenizer_file(path: Path) -> Tokenizer:
    check_file(path)
    try:
        tokenizer: Tokenizer = Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # tokenizers raises nothing more specific
        raise ModelError(f"{path} is not a valid tokenizer ({error}). Download or save it again.") from None
    return tokenizer


def _read_vocabulary(path: Path) -> dict[str, int]:
    check_file(path)
    try:
        lines = path.read_text("utf-8-sig").removesuffix("\n").split("\n")
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not UTF-8 text. Download or save it again.") from None
    return {token: number for number, token in enumerate(lines)}


def _with_settings(stored: Tokenizer, settings: TokenizerSettings) -> Tokenizer:
    """Copy `stored` and apply the settings to the copy, which neither pads nor truncates.

    A copy is needed because added tokens cannot be removed from a tokenizer.
    """
    tokenizer = Tokenizer(stored.model)
    for part in "normalizer", "pre_tokenizer", "post_processor", "decoder":
        setattr(tokenizer, part, getattr(stored, part))
    is_wordpiece = settings.is_wordpiece and isinstance(tokenizer.model, models.WordPiece)
    if is_wordpiece:
        _set_bert_pre_tokenizer(tokenizer, settings)
    elif settings.kind:
        _set_prefix_space(tokenizer, settings)
        _set_case(tokenizer, settings)
    if settings.lowercases_sentences:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *_normalising_steps(tokenizer)])

    tokenizer.add_tokens(settings.added_tokens(stored.get_added_tokens_decoder()))
    tokenizer.encode_special_tokens = settings.config.flag("split_special_tokens", False)
    if is_wordpiece:
        _add_bert_post_processor(tokenizer, settings)
    return tokenizer


def _set_bert_pre_tokenizer(tokenizer: Tokenizer, settings: TokenizerSettings) -> None:
    lowercase = settings.config.flag("do_lower_case", True)
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.config.flag("tokenize_chinese_chars", True),
        strip_accents=settings.config.flag("strip_accents", lowercase),
        lowercase=lowercase,
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    unknown = settings.token("unk")
    if tokenizer.model.token_to_id(unknown) is not None:
        tokenizer.model.unk_token = unknown


def _add_bert_post_processor(tokenizer: Tokenizer, settings: TokenizerSettings) -> None:
    first, last = settings.token("cls"), settings.token("sep")
    first_id, last_id = tokenizer.token_to_id(first), tokenizer.token_to_id(last)
    if first_id is not None and last_id is not None:
        processor = processors.RobertaProcessing if settings.kind == "MPNet" else processors.BertProcessing
        tokenizer.post_processor = processor((last, last_id), (first, first_id))


def _set_prefix_space(tokenizer: Tokenizer, settings: TokenizerSettings) -> None:
    if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):
        tokenizer.pre_tokenizer.add_prefix_space = settings.config.flag("add_prefix_space", False)
    elif settings.kind in ("XLMRoberta", "Albert") and isinstance(tokenizer.model, models.Unigram):
        scheme = "always" if settings.config.flag("add_prefix_space", True) else "never"
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)


def _set_case(tokenizer: Tokenizer, settings: TokenizerSettings) -> None:
    """Apply `do_lower_case` for ALBERT and DeBERTa-v2. The other classes that are not WordPiece ignore it."""
    if settings.kind in ("Albert", "DebertaV2") and "do_lower_case" in settings.config:
        steps = [step for step in _normalising_steps(tokenizer) if not isinstance(step, normalizers.Lowercase)]
        if settings.config.flag("do_lower_case", False):
            steps.insert(0, normalizers.Lowercase())
        tokenizer.normalizer = normalizers.Sequence(steps)


def _normalising_steps(tokenizer: Tokenizer) -> list[normalizers.Normalizer]:
    if isinstance(tokenizer.normalizer, normalizers.Sequence):
        return [tokenizer.normalizer[index] for index in range(len(tokenizer.normalizer))]
    return [] if tokenizer.normalizer is None else [tokenizer.normalizer]
