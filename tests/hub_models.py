"""Tiny models of transformers with random weights, and reviews that they can tell apart."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import cltool

MOODS = {"bad": ["awful", "poor"], "good": ["great", "fine"], "mixed": ["okay", "middling"]}
TOPICS = [["book", "page"], ["film", "scene"], ["toy", "game"]]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "query", ":", "the", *np.ravel(list(MOODS.values())), *np.ravel(TOPICS)]
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
SIZES |= {"vocab_size": len(WORDS), "max_position_embeddings": 16, "initializer_range": 0.2}


def reviews(topic, rows=120, moods=("bad", "good"), seed=0):
    random = np.random.default_rng([topic, seed])
    labels = np.take(moods, np.arange(rows) % len(moods))
    texts = [
        " ".join(
            random.permutation(
                [*random.choice(MOODS[mood], 4), *random.choice(["the", *TOPICS[topic]], size)]
            )
        )
        for mood, size in zip(labels, random.integers(1, 6, rows), strict=True)
    ]
    return pd.DataFrame({"review": texts, "mood": labels})


def review_stream(topics=(0, 1), out="reviews.h5"):
    return cltool.prepare(
        "table", source=list(map(reviews, topics)), label="mood", text="review", out=out
    ).path


def save_tokenizer(folder, template="[CLS] $A", **options):
    tokenizer = Tokenizer(models.WordLevel({str(word): n for n, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=[("[CLS]", 2)])
    fast = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]", **options
    )
    fast.save_pretrained(folder)
    return fast


def text_encoder(folder="Tiny-Bert", kind="BertModel", **config):
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    (model := kind(kind.config_class(**SIZES | {"pad_token_id": 0} | config))).save_pretrained(folder)
    return model.eval(), save_tokenizer(folder)


def text_classifier(folder="Tiny-Bert", kind="BertForSequenceClassification", **config):
    return text_encoder(folder, kind, id2label={0: "GOOD", 1: "Mixed", 2: "BAD"}, **config)


def exported(path, table):
    """As a caller would run it, with only the file."""
    session = onnxruntime.InferenceSession(path)
    facts = session.get_modelmeta().custom_metadata_map
    (tokenizer := Tokenizer.from_str(facts["tokenizer"])).enable_padding()
    feed = {
        each.name: table[each.name].to_numpy(np.float32)
        for each in session.get_inputs()
        if each.name in table
    }
    for column, (ids, mask) in json.loads(facts["texts"]).items():
        encoded = tokenizer.encode_batch(table[column].tolist())
        feed |= {ids: [each.ids for each in encoded], mask: [each.attention_mask for each in encoded]}
    outputs = session.run(None, feed)
    np.testing.assert_allclose(
        session.run(None, cltool.onnx_inputs(session, table))[-1], outputs[-1], atol=1e-5
    )
    return outputs
