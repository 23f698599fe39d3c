"""A Hugging Face text classifier as `classify`. Needs the `hub` extra."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from advlab.core import pretrained

TOKENIZER_FILES = ["*token*", "vocab.*", "merges.txt", "*.model"]
TOKENS_A_PASS = 1024
LONGEST = 512  # tokens read by a model that states no limit

# These ignore padding on the right. Others may read it, so their batches hold texts of one length.
PADDED = {"albert", "bert", "camembert", "deberta-v2", "distilbert", "roberta", "xlm-roberta"}
PADDING = 0.1  # at most this share of a batch's width is wasted on any text


def load_with_tokenizer(name: str | Path, task: str) -> tuple[Any, Any]:
    return pretrained.load(name, task, "AutoTokenizer", TOKENIZER_FILES)


def _most_tokens(network: Any, tokenizer: Any) -> int:
    """RoBERTa's positions begin after its padding index, and XLNet says -1 for "no limit"."""
    embeddings = getattr(network.base_model, "embeddings", None)
    unused = getattr(embeddings, "padding_idx", -1) + 1
    positions = getattr(network.config, "max_position_embeddings", 0) - unused
    limits = [limit for limit in (positions, tokenizer.model_max_length) if 0 < limit < 10**9]
    return min(limits, default=LONGEST)


class HubClassifier:
    """From a name, a folder, a pipeline, or a model and its tokenizer, which stay as they are."""

    def __init__(self, model: Any, device: str = "cpu", *, tokenizer: Any = None) -> None:
        if isinstance(model, str | Path):
            model, tokenizer = load_with_tokenizer(model, "AutoModelForSequenceClassification")
            try:
                model.to(device)
            except (RuntimeError, AssertionError) as error:
                raise ValueError(f"cannot use the device {device!r}: {error}") from None
        elif isinstance(model, tuple):
            model, tokenizer = model
        elif hasattr(model, "tokenizer"):
            tokenizer = model.tokenizer
            model = model.model
        self.network = model
        self.tokenizer = tokenizer
        config = getattr(model, "config", None)
        if config is None or not callable(tokenizer):
            raise ValueError(
                "pass a name, a pipeline, or a pair (model, tokenizer) from transformers"
            )
        self.class_names = pretrained.class_names_in(config)
        self.special_tokens: list[str] = tokenizer.all_special_tokens
        self.longest = _most_tokens(model, tokenizer)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str | tuple[str, str]]) -> Tensor:
        logits = torch.zeros(len(texts), len(self.class_names))
        if not texts:
            return logits
        for rows, batch in self._batches(self._encode(texts)):
            logits[rows] = self._logits(batch)
        return logits

    def differentiable(self, texts: list[str]) -> tuple[Tensor, Tensor, Any]:
        """The inputs are zeros that are added to the embeddings of the word pieces."""
        if not self.tokenizer.is_fast:
            raise ValueError('this tokenizer gives no character spans; use "blanking"')
        encoded = self._encode(texts, return_offsets_mapping=True)
        spans = encoded.pop("offset_mapping")
        table = self.network.get_input_embeddings()
        shape = len(texts), max(map(len, encoded["input_ids"])), table.weight.shape[1]
        inputs = torch.zeros(shape, requires_grad=True)
        logits = torch.zeros(len(texts), len(self.class_names))
        # An encoder-decoder, such as BART, reads the text through its encoder's own table.
        encoder = getattr(self.network.base_model, "encoder", None)
        table = getattr(encoder, "embed_tokens", table)
        waiting: list[Tensor] = []

        def add(_module: nn.Module, _ids: object, embedded: Tensor) -> Tensor:
            return embedded + waiting.pop().to(embedded) if waiting else embedded

        with table.register_forward_hook(add):
            for rows, batch in self._batches(encoded):
                zeros = inputs[rows, : batch["input_ids"].shape[1]]
                time_first = self.network.config.model_type == "xlnet"
                waiting.append(zeros.transpose(0, 1) if time_first else zeros)
                logits[rows] = self._logits(batch)
        if waiting:
            raise ValueError('this model hides its input embeddings; use "blanking"')
        return inputs, logits, spans

    def _logits(self, batch: dict[str, Tensor]) -> Tensor:
        logits = self.network(**batch, return_dict=True).get("logits")
        if logits is None or logits.shape != (len(batch["input_ids"]), len(self.class_names)):
            raise ValueError("the model does not classify whole texts; use one that does")
        return logits.float().cpu()

    def _encode(self, texts: Sequence[Any], **options: bool) -> Any:
        """GPT-2's tokenizer makes no token of an empty text, so that gets the end token."""
        empty = "" if self.tokenizer.num_special_tokens_to_add() else self.tokenizer.eos_token
        texts = [text or empty for text in texts]
        return self.tokenizer(texts, truncation=True, max_length=self.longest, **options)

    def _batches(self, encoded: Any) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Group texts of like length, so that no answer depends on the others in its batch."""
        ids = encoded["input_ids"]
        config = self.network.config
        pads = config.model_type in PADDED

        def kind(row: int) -> tuple[int, int]:  # BART needs the same number of end tokens, too
            return (0, 0) if pads else (len(ids[row]), ids[row].count(self.tokenizer.eos_token_id))

        order = sorted(range(len(ids)), key=lambda row: (kind(row), -len(ids[row])))
        for _, alike in groupby(order, kind):
            group = list(alike)
            while group:
                width = len(ids[group[0]])
                most = 1 if config.pad_token_id is None else max(1, TOKENS_A_PASS // width)
                rows = [row for row in group[:most] if len(ids[row]) >= (1 - PADDING) * width]
                del group[: len(rows)]
                batch = {}
                for key, values in encoded.items():
                    padded = [values[row] + [0] * (width - len(ids[row])) for row in rows]
                    batch[key] = torch.tensor(padded).to(self.network.device)
                yield rows, batch
