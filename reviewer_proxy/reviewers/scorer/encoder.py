"""Turns text into vectors, with a sentence encoder in ONNX form."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import tokenizers
from numpy.typing import NDArray

from reviewer_proxy.core import caches
from reviewer_proxy.core.errors import SetupError

Vectors = NDArray[np.float32]

_MODEL, _TOKENIZER = "onnx/model_quantized.onnx", "tokenizer.json"
_MOST_TOKENS = 192
_MOST_CHARACTERS = 8 * _MOST_TOKENS
_CACHED_TEXTS = 2048
_NAME_BREAK = re.compile(r"[_./-]+|(?<=[a-z])(?=[A-Z])")
_FILLERS = frozenset(
    re.findall(
        r"\w+",
        """a about all also am an and any are as at be been but by can could d did do does for from
        give given had has have he help her hey hi his how i if in into is it its just know let like
        ll m me my need no not of on or our please provide re s she should so some specific
        specified such t tell than thanks that the their them then there these they this those to us
        using ve want was we were what when where which who will with would you your""",
    )
)


class Encoded(NamedTuple):
    #: All vectors have length 1, so that a product is a cosine.
    whole: Vectors
    #: The words that carry meaning, and a row for each.
    words: tuple[str, ...]
    rows: Vectors

    @staticmethod
    def joined(texts: Sequence["Encoded"]) -> "Encoded":
        whole = _unit(np.sum([len(text.words) ** 0.5 * text.whole for text in texts], axis=0))
        words = tuple(word for text in texts for word in text.words)
        return Encoded(whole, words, np.concatenate([text.rows for text in texts]))

    def nearness(self, other: "Encoded") -> float:
        return float(self.whole @ other.whole)

    def matches(self, *others: "Encoded") -> Vectors:
        """For each word, its nearness to the nearest word of the others."""
        rows = np.concatenate([other.rows for other in others])
        nearest: Vectors = (self.rows @ rows.T).max(axis=1)
        return nearest


class Encoder:
    def __init__(self, source: str) -> None:
        """`source` is a folder, or else a model's name on the Hugging Face hub."""
        model, tokenizer = (_fetch(source, name) for name in (_MODEL, _TOKENIZER))
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Short texts gain nothing from more, which spin idly.
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            editable = tokenizers.Tokenizer.from_file(tokenizer)
            editable.padding = None
            editable.truncation = tokenizers.Truncation(max_length=_MOST_TOKENS)
            self._tokenizer = editable.compile()
        except Exception as error:  # Neither library has a base class of its own.
            raise SetupError(f"cannot load the scorer's encoder {source}: {error}") from None
        self._cached = lru_cache(_CACHED_TEXTS)(self._encode)
        caches.CACHE_OWNERS.add(self)

    def __call__(self, text: str) -> Encoded:
        return self._cached(text[:_MOST_CHARACTERS])

    def _encode(self, text: str) -> Encoded:
        # One text at a time: a quantised model's output depends on what else is in the batch.
        tokens = self._tokenizer.encode(text).ids
        ids = np.array([tokens], dtype=np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        states = self._session.run(None, given)[0][0]
        whole = _unit(states.mean(axis=0))

        pieces = self._tokenizer.decode_tokens(tokens)
        starts = [n for n, piece in enumerate(pieces) if not piece.startswith("##")]
        words = " ".join(pieces).replace(" ##", "").split(" ")
        kept = [n for n, word in enumerate(words) if word.isalnum() and word not in _FILLERS]
        if not kept:
            return Encoded(whole, ("",), whole[None])
        rows = np.add.reduceat(states, starts)[kept]
        return Encoded(whole, tuple(words[n] for n in kept), _unit(rows))


def spoken(name: str) -> str:
    """`getOrder_id` gives "get order id". Unlike `split_name`, it keeps other scripts and marks."""
    return _NAME_BREAK.sub(" ", name).strip().lower()


def _unit(vectors: Vectors) -> Vectors:
    unit: Vectors = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return unit


def _fetch(source: str, name: str) -> str:
    if Path(source).is_dir():
        return str(Path(source, name))
    import huggingface_hub.constants

    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    # A copy in the hub's cache is used as it is, so that a later start needs no network.
    if isinstance(kept := huggingface_hub.try_to_load_from_cache(source, name), str):
        return kept
    try:
        return huggingface_hub.hf_hub_download(source, name)
    except Exception as error:
        raise SetupError(
            f"cannot fetch the scorer's encoder {source} ({type(error).__name__}); set "
            f"scorer.encoder to a folder that holds {_MODEL} and {_TOKENIZER}"
        ) from None
