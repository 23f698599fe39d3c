"""Hugging Face models, real words and the `advlab text` command, on tiny models made here."""

import functools
import json
import re
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
import tokenizers
import torch
import transformers
from test_text_files import saved

from advlab import text
from advlab.cli.loading.texts import Classes
from advlab.cli.text import main
from advlab.text import HubClassifier, checklist, english, hot, summary
from advlab.text.spans import words

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not transformers.is_torch_available(), reason="this torch needs transformers<5"
    ),
]


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **_: pytest.fail(name))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A one-layer model that calls a text POSITIVE exactly when it holds "great"."""
    folder = tmp_path_factory.mktemp("model")
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "great", "film", "a", "dull"]
    (folder / "vocab.txt").write_text("\n".join(pieces))
    config = transformers.DistilBertConfig(
        vocab_size=len(pieces),
        dim=16,
        n_layers=1,
        n_heads=1,
        hidden_dim=16,
        initializer_range=0.2,
        id2label={0: "NEGATIVE", 1: "POSITIVE"},
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = transformers.DistilBertForSequenceClassification(config).eval()
        adam = torch.optim.Adam(network.parameters(), 0.01)
        for step in range(150):
            ids = torch.randint(1, len(pieces), (32, 3 + step % 6))
            ids[:, 0], ids[:, -1] = 2, 3
            adam.zero_grad()
            network(ids, labels=(ids == 5).any(1).long()).loss.backward()
            adam.step()
    network.save_pretrained(folder)
    transformers.DistilBertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    return folder


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("access", [[], ["--black-box"]])
def test_the_attack_command(folder, tmp_path, capsys, access):
    data = saved(
        tmp_path,
        "a.csv",
        "text,label\nA GREAT film \x1b[2J,positive\na dull film,0\na film,1\n,1\n",
    )
    argv = ["attack", str(folder), str(data), "--out", str(tmp_path / "out.jsonl"), *access]
    argv += ["--edits", "synonyms", "typos"]
    main(argv)
    shown = capsys.readouterr().out
    assert "Correct: 2 of 3" in shown and "A [-GREAT-]{+" in shown and "\x1b" not in shown
    assert "no text: 1" in shown and len(re.findall(r"(word|character)-level +2 +1 ", shown)) == 2
    assert "(flipped; edits 1" in shown and "success" not in shown.lower()
    assert "Finding" not in shown

    records = records_in(tmp_path / "out.jsonl")
    outcomes = {2: "flipped", 3: "failed", 4: "already wrong"}
    assert [(r["line"], r["level"], r["outcome"]) for r in records] == [
        (line, level, outcome)
        for line, outcome in outcomes.items()
        for level in ("word-level", "character-level")
    ]
    in_python = text.attack(
        HubClassifier(folder), ["A GREAT film", "a dull film", "a film"], [1, 0, 1]
    )
    for name in "success", "flipped":
        assert [r[name] for r in records[1::2]] == [getattr(r, name) for r in in_python]
    stored = summary.read_results(tmp_path / "out.jsonl", level="word-level")
    assert summary.statistics(stored)["success rate"] == 0.5
    with pytest.raises(ValueError, match="exists, and is left as it is"):
        main(argv)


def test_a_targeted_attack_with_the_users_labels_and_synonyms(folder, tmp_path, capsys):
    data = saved(tmp_path, "a.csv", "a great film,up\na dull film,down\n")
    table = saved(tmp_path, "t.csv", "dull,great\n")
    argv = ["attack", str(folder), str(data), "--synonyms", str(table), "--target", "positive"]
    with pytest.raises(ValueError, match="line 1: the label 'up' is none .* --labels"):
        main(argv)
    main([*argv, "--labels", "down", "up"])
    assert "a [-dull-]{+great+} film" in capsys.readouterr().out


def test_the_test_command(folder, tmp_path, capsys):
    data, table = saved(tmp_path, "a.txt", "a dull film\n\na great film\n"), "great,excellent"
    main(["test", str(folder), str(data), "--synonyms", str(saved(tmp_path, "t.csv", table))])
    shown = capsys.readouterr().out
    both = r"line 3 fails after 'add a typo':\n  POSITIVE .*: a great film\n  NEGATIVE .*: a g"
    assert re.search(both, shown) and "great -> excellent" in shown


def run(capsys, command, folder, data, *options):
    """What the command prints, on one line."""
    table = saved(data.parent, "synonyms.csv", "great,fine")
    main([command, str(folder), str(data), "--synonyms", str(table), *map(str, options)])
    return " ".join(capsys.readouterr().out.split())


def has_rate(shown):
    return bool(re.search(r"(-level|a typo) \d+ \d+ \d\.\d{3}", shown))


@pytest.mark.parametrize("command", ["attack", "test"])
def test_classes_in_another_order_are_a_finding_and_its_advice_works(
    folder, tmp_path, capsys, command
):
    rows = "0 a great film\n1 a dull film\n" * 5 + "0 dull\n"  # which is right by mistake
    data = saved(tmp_path, "a.txt", rows)
    shown = run(capsys, command, folder, data, "--out", tmp_path / "out.jsonl")
    assert "Finding: the labels seem to be in another order" in shown and not has_rate(shown)
    assert shown.endswith("pass --labels 1 0")
    assert all("another order" in r["finding"] for r in records_in(tmp_path / "out.jsonl"))
    shown = run(capsys, command, folder, data, "--labels", 1, 0)
    assert "Finding" not in shown and has_rate(shown)


@pytest.mark.parametrize("command", ["attack", "test"])
@pytest.mark.parametrize(
    "rows", ["1 a great film\n0 a dull film\n" * 5, "1 great\n0 dull\n", "a great film\ndull\n"]
)
def test_a_model_with_one_answer_is_a_finding(folder, tmp_path, capsys, command, rows):
    model = HubClassifier(folder)
    model.network.classifier.bias[0] += 100  # its scores still move, but never far enough
    for part in model.network, model.tokenizer:
        part.save_pretrained(tmp_path / "stuck")
    shown = run(capsys, command, tmp_path / "stuck", saved(tmp_path, "a.txt", rows))
    assert re.search("Finding: the model (gives|gave only) one answer", shown)
    assert not has_rate(shown)


@pytest.mark.parametrize(
    "rows, options, finding",
    [
        ("1 great\n0 dull\n", ["--protect", ".+"], "no word-level edit had any effect"),
        ("1 great\n0 dull\n", ["--max-queries", 1], "no character-level edit had any effect"),
        ("0 great\n1 dull\n", [], "there was nothing to attack"),
        ("1 great\n", ["--target", 1], "there was nothing to attack"),
        ("1 great\n0 great\n1 dull\n0 dull\n" * 3, [], "the model does hardly better than guess"),
    ],
)
def test_other_broken_set_ups_get_no_rate(folder, tmp_path, capsys, rows, options, finding):
    shown = run(capsys, "attack", folder, saved(tmp_path, "a.txt", rows), *options)
    assert f"Finding: {finding}" in shown and not has_rate(shown)


def test_a_probe_that_mends_a_wrong_answer_says_so(folder, tmp_path, capsys):
    data = saved(tmp_path, "a.txt", "0 a great film\n1 great\n0 dull\n")
    shown = run(capsys, "test", folder, data, "--out", tmp_path / "out.jsonl")
    assert "line 1 was already wrong, and is mended after 'add a typo'" in shown
    assert "line 2 fails after 'add a typo'" in shown and "add a typo 3 2 0.667 1" in shown
    (typos,) = [r for r in records_in(tmp_path / "out.jsonl") if r.get("probe") == "add a typo"]
    assert [case["outcome"] for case in typos["details"]] == [
        "was already wrong, and is mended",
        "fails",
    ]


def test_the_label_minus_one_is_skipped_unless_it_may_be_a_class(folder, tmp_path, capsys):
    data = saved(tmp_path, "a.csv", "text,label\ngreat,1\na film,-1\ndull,0\n")
    shown = run(capsys, "attack", folder, data)
    assert "2 of the 2" in shown and "label -1: 1" in shown and "Correct: 2 of 2" in shown

    data = saved(tmp_path, "b.csv", "text,label\ngreat,1\ndull,-1\n")
    with pytest.raises(ValueError, match="line 3: .* --labels -1 1; .* --labels 0 1"):
        run(capsys, "attack", folder, data)
    assert "Correct: 2 of 2" in run(capsys, "attack", folder, data, "--labels", -1, 1)
    assert "label -1: 1" in run(capsys, "attack", folder, data, "--labels", 0, 1)

    data = saved(tmp_path, "c.csv", "text,label\ngreat,-1\ndull,-1\n")
    assert "The file has no labels" in run(capsys, "attack", folder, data)


def test_a_transformers_that_disowns_this_torch_is_named(monkeypatch):
    monkeypatch.setattr("transformers.is_torch_available", lambda: False)
    with pytest.raises(ValueError, match='too old .* pip install "transformers<5"'):
        HubClassifier("some/model")


def test_pickles_and_untrained_heads_are_refused(folder, tmp_path):
    model = HubClassifier(folder)
    model.network.config.save_pretrained(tmp_path)
    model.tokenizer.save_pretrained(tmp_path)
    torch.save(model.network.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="safetensors"):
        HubClassifier(tmp_path)
    model.network.distilbert.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="would be random"):
        HubClassifier(tmp_path)


def test_classes_named_by_numbers_are_not_read_as_indices():
    stars = ["1", "2", "3"]
    assert [Classes(stars).find(label) for label in "0123"] == [None, 0, 1, 2]
    assert [Classes(stars, ["0", "1", "2"]).find(label) for label in "012"] == [0, 1, 2]


def test_insertions_are_counted_apart(folder, tmp_path, capsys):
    data = saved(tmp_path, "a.txt", "1 a film a film great\n0 a dull film\n")
    main(["attack", str(folder), str(data), "--edits", "typos", "insertions", "--black-box"])
    shown = capsys.readouterr().out
    assert re.search(r"character-level +2 +1 ", shown)
    assert "flipped by insertion, which may change the true label" in shown


def test_a_name_is_only_downloaded_and_pickles_are_not_even_fetched(folder, tmp_path, monkeypatch):
    """transformers asks for a conversion only when it is given a name, so it never gets one."""
    remote = shutil.copytree(folder, tmp_path / "remote")
    torch.save({}, remote / "pytorch_model.bin")

    def download(name, allow_patterns):
        local = tmp_path / name
        local.mkdir(parents=True)
        for file in (file for pattern in allow_patterns for file in remote.glob(pattern)):
            shutil.copy(file, local)
        return str(local)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert HubClassifier("some/model").class_names == ["NEGATIVE", "POSITIVE"]
    (remote / "model.safetensors").unlink()
    with pytest.raises(ValueError, match="safetensors"):
        HubClassifier("some/pickle")
    assert [file.parent for file in tmp_path.rglob("*.bin")] == [remote]


def test_a_pipeline_or_a_pair_in_memory_with_labels_by_name(folder):
    pipeline = transformers.pipeline("text-classification", model=str(folder), device="cpu")
    (expected,) = text.attack(HubClassifier(folder), ["a great film"], [1], heat="gradient")
    network = pipeline.model.train()
    for classify in pipeline, (network, pipeline.tokenizer):
        options = {"target": "negative", "heat": "gradient"}
        (result,) = text.attack(classify, ["a great film"], ["Positive"], **options)
        assert result.success and result.after == pytest.approx(expected.after)
        assert checklist.mft(classify, ["great", "dull"], "POSITIVE").failures == ["dull"]
    assert network.training and all(
        p.requires_grad and p.grad is None for p in network.parameters()
    )
    with pytest.raises(ValueError, match="choose from NEGATIVE, POSITIVE"):
        text.attack(pipeline, ["a film"], ["good"])
    with pytest.raises(ValueError, match=r"pair \(model, tokenizer\)"):
        text.attack(network, ["a film"], [0])
    encode = functools.partial(pipeline.tokenizer, padding=True, return_tensors="pt")
    assert text.predict(lambda texts: network(**encode(texts)), ["great", "dull"]).tolist() == [
        1,
        0,
    ]
    with pytest.raises(ValueError, match="pipeline itself"):
        text.attack(lambda texts: pipeline(texts), ["a film"], [0])


def word_tokenizer(vocabulary, template, side="right"):
    ids = {word: i for i, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", "MASK", *vocabulary])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        eos_token="</s>",
        mask_token="MASK",
        padding_side=side,
        model_input_names=["input_ids", "attention_mask"],
    )


SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
ARCHITECTURES = {
    "xlnet": ("$A </s> <s>", "left", {"d_model": 8, "n_layer": 1, "n_head": 1, "d_inner": 8}),
    "bart": (
        "<s> $A </s>",
        "right",
        {
            "d_model": 8,
            "encoder_layers": 1,
            "decoder_layers": 1,
            "encoder_attention_heads": 1,
            "decoder_attention_heads": 1,
            "max_position_embeddings": 20,
            "init_std": 0.5,
        },
    ),
    "roberta": ("<s> $A </s>", "left", SMALL | {"max_position_embeddings": 20}),
    "gpt2": ("$A", "left", SMALL | {"n_positions": 20}),
    "gpt2 without padding": ("$A", "left", SMALL | {"n_positions": 20, "pad_token_id": None}),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_other_architectures_answer_alike_alone_and_in_a_batch(name):
    template, side, sizes = ARCHITECTURES[name]
    tokenizer = word_tokenizer(["good", "bad", "film"], template, side)
    sizes = {"vocab_size": 8, "pad_token_id": 1, "initializer_range": 0.5, "num_labels": 2} | sizes
    config = transformers.AutoConfig.for_model(name.split()[0], **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    model = HubClassifier(network, tokenizer=tokenizer)
    texts = ["good film", "bad </s>", "film", "good " * 12, "bad film " * 5 + "good"]
    with torch.no_grad():
        alone = [network(**tokenizer(t, return_tensors="pt")).logits for t in texts]
    texts += "", "bad film " * 40, "good MASK"
    assert torch.allclose(model(texts)[:5], torch.cat(alone), atol=1e-4)
    together = hot.gradient_heat(model, texts, [0] * 8)
    (single,) = hot.gradient_heat(model, texts[4:5], [0])
    assert together[4] == pytest.approx(single, rel=1e-2, abs=1e-5) and single.max() > 0
    labels = text.predict(model, texts)
    results = text.attack(model, texts, labels)
    flipped = text.predict(model, [result.text for result in results]) != labels
    assert flipped.tolist() == [result.success for result in results]


def test_a_tokenizers_own_special_tokens_are_left_alone():
    def classify(texts):
        return [[0.5, 1.0 * ("MASK" in t)] for t in texts]

    assert text.attack(classify, ["a MASK"], [1])[0].success
    classify.special_tokens = ["MASK"]
    assert not text.attack(classify, ["a MASK"], [1])[0].success


@pytest.fixture
def real_words(tmp_path, monkeypatch):
    """Its masked model finds every word likely and near; its judge objects only to "dull"."""
    vocabulary = "fine dull ugly great greater film films movie movies quickly was is two"
    tokenizer = word_tokenizer([*vocabulary.split(), "liked", "loved", "love"], "<s> $A </s>")
    config = transformers.RobertaConfig(vocab_size=len(tokenizer), intermediate_size=8, **SMALL)
    transformers.RobertaForMaskedLM(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    def judge(pairs):
        return torch.tensor([[0.0, -9.0 if "dull" in pair[0] else 9.0] for pair in pairs])

    wordnet = SimpleNamespace(synsets=lambda lemma, kind: [])
    monkeypatch.setattr(english, "_wordnet", lambda: wordnet)
    monkeypatch.setattr(english, "LEAST_SIMILARITY", -2)
    monkeypatch.setattr(english.RealWords, "_judge", (judge, 1))
    return english.RealWords(tmp_path)


def test_real_words_keep_the_form_and_spare_names_numbers_and_auxiliaries(real_words):
    def offered(sentence, word):
        chosen = [w for w in words(sentence) if w[0] == word]
        return {edit.new for edit in real_words(sentence, chosen, 0)}

    sentence = "Stories: Bill was in two, and admired a splendid one, well-made."
    assert offered(sentence, "Stories") == {"Films", "Movies"}
    assert offered(sentence, "admired") == {"liked", "loved"}
    assert offered(sentence, "splendid") == {"fine", "dull", "great"}  # not "a ugly"
    assert not any(offered(sentence, word) for word in ["Bill", "was", "two", "made"])


def test_the_judge_stops_a_swap_that_changes_the_meaning(real_words):
    model = text.BagOfWords({"splendid": 3.0, "dull": -5.0, "fine": -0.5}, bias=-1.0)
    assert text.attack(model, ["so splendid"], [1], edits=[real_words])[0].text == "so fine"


def test_the_command_prefers_real_words(folder, real_words, tmp_path, capsys):
    data = saved(tmp_path, "a.txt", "1 a great film\n")
    options = [str(folder), str(data), "--english-models", str(tmp_path), "unused"]
    main(["attack", *options, "--out", str(tmp_path / "out.jsonl")])
    record = records_in(tmp_path / "out.jsonl")[0]
    assert (record["level"], record["edits"][0][3]) == ("word-level", "real word")
    main(["test", *options])
    assert re.search(r"great -> (?!dull)", capsys.readouterr().out)


def test_missing_wordnet_data_is_named_before_any_download(monkeypatch):
    def missing():
        raise ValueError("WordNet's data is missing")

    monkeypatch.setattr(english, "_wordnet", missing)
    with pytest.raises(ValueError, match="WordNet"):
        text.attack(text.BagOfWords({"great": 1.0}), ["great"], [1], edits=[english.RealWords()])


def test_codespell_is_turned_round():
    assert "recieve" in english.codespell_misspellings()["receive"]
