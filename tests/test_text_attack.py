"""The editor and its edits, against linear models whose best attack is known."""

import itertools
import random

import numpy as np
import pytest
import torch

from advlab import text
from advlab.course import reviews
from advlab.text import BagOfWords, Edit, edits
from advlab.text.lexicon import negations
from advlab.text.spans import apply, diff, tokens, words
from advlab.text.summary import describe, statistics, success_table

SENTENCE = "This is GREAT,  isn't it? Well-made (U.S.)."
FOURTEEN = "alpha bravo charlie delta echo foxtrot golf hotel india juliet kilo lima mike november"
STUBBORN = BagOfWords(dict.fromkeys(FOURTEEN.split(), 1.0), bias=1.0)  # every edit helps; none wins
both_searches = pytest.mark.parametrize("tries", [None, 1, 3])


def offered(source, sentence, toward=0):
    return [apply(sentence, [edit]) for edit in source(sentence, words(sentence), toward)]


def test_only_the_span_changes_and_its_case_is_copied():
    assert offered(edits.synonyms({"is": ["was"]}), SENTENCE) == [
        "This was GREAT,  isn't it? Well-made (U.S.)."
    ]
    assert offered(edits.synonyms({"great": "fine", "well": ["nicely"]}), SENTENCE) == [
        "This is FINE,  isn't it? Well-made (U.S.).",
        "This is GREAT,  isn't it? Nicely-made (U.S.).",
    ]


def test_words_keep_accents_and_apostrophes_and_split_chinese():
    assert tokens("Cafe\u0301 n\u00e9, isn\u2019t 电影ok") == [
        "caf\u00e9",
        "n\u00e9",
        "isn't",
        "电",
        "影",
        "ok",
    ]


def test_each_kind_of_edit():
    phrases = {1: ["historic"]}
    assert offered(edits.insertions(phrases), "house.", 1) == ["historic house."]
    assert offered(edits.insertions(phrases), "house.", 0) == []
    assert offered(edits.parentheticals(phrases), "house.", 1) == ["house (historic)."]
    assert offered(edits.facts({1: ["It is old."]}, "{}"), "house.\n", 1) == ["house. It is old.\n"]
    assert offered(edits.removals(), "a very old house, really.") == [
        "a old house, really.",
        "a very old house,.",
    ]
    assert offered(edits.misspellings(), "Weird") == ["Wierd"]
    assert offered(edits.look_alikes({"l": "1"}), "film") == ["fi1m"]
    assert set(offered(edits.typos(), "a film")) == {"a flim", "a fiilm", "a fillm"}


def test_diff_marks_each_edit():
    made = [Edit(2, "", "new "), Edit(2, "film", "flim"), Edit(6, " too", "")]
    assert apply("a film too", made) == "a new flim"
    assert diff("a film too", made) == "a {+new +}[-film-]{+flim+}[- too-]"


@both_searches
def test_odd_texts_give_ordinary_results(tries):
    model = BagOfWords({"thanks": 2.0}, bias=-1.0)
    results = text.attack(model, ["", "thanks", ">>>"], [0, 1, 0], tries=tries)
    assert [r.success for r in results] == [False, True, False]
    assert [len(r.edits) for r in results] == [0, 1, 0]
    assert text.attack(model, [], [], tries=tries) == []


@both_searches
def test_a_no_op_is_no_edit(tries):
    source = edits.synonyms({"good": ["good", "Good"]})
    (result,) = text.attack(BagOfWords({"good": 1.0}), ["good"], [1], edits=[source], tries=tries)
    assert (result.text, result.edits, result.success) == ("good", (), False)


@both_searches
def test_a_fifth_of_fourteen_words_is_two(tries):
    (result,) = text.attack(STUBBORN, [FOURTEEN], [1], max_share=0.2, tries=tries)
    assert sum(edit.size for edit in result.edits) == 2
    assert len(set(FOURTEEN.split()) - set(result.text.split())) <= 2


@both_searches
@pytest.mark.parametrize("budget", [1, 2, 3, 10, 20])
def test_queries_are_counted_and_capped(tries, budget):
    seen = []

    def classify(texts):
        seen.extend(texts)
        return STUBBORN(texts)

    (result,) = text.attack(classify, [FOURTEEN], [1], max_queries=budget, tries=tries)
    assert len(seen) == result.queries == budget
    assert tries is None or len(set(seen)) == len(seen)


@both_searches
def test_negations_are_neither_added_nor_removed_by_default(tries):
    model = BagOfWords({"not": -3.0, "isn't": -3.0, "never": -3.0}, bias=1.0)
    table = {"not": ["so"], "isn't": ["is"], "ever": ["never"], "bad": ["not good"]}
    texts, labels = ["not fun", "isn\u2019t fun", "ever fun", "bad"], [0, 0, 1, 1]
    sources = [edits.synonyms(table), edits.typos(), edits.insertions({0: ["not"]})]
    kept = text.attack(model, texts, labels, edits=sources, tries=tries)
    free = text.attack(model, texts, labels, edits=sources, tries=tries, keep_negations=False)
    assert not any(r.success for r in kept)
    assert all(r.success for r in free)


def test_a_negation_is_not_broken_into_another():
    (result,) = text.attack(BagOfWords({"nothing": 2.0}, bias=-1.0), ["nothing"], [1])
    assert result.text == "nothing"  # and not "not hing"


def test_greedy_swaps_match_brute_force_on_a_linear_model():
    model = BagOfWords.fit(*reviews.make_reviews(500, seed=0))
    texts, labels = reviews.make_reviews(150, seed=1)
    results = text.synonym_attack(model, texts, labels, reviews.SYNONYMS)
    source = edits.synonyms(reviews.SYNONYMS)
    assert text.attack(model, texts, labels, edits=[source], tries=None) == results
    for result in results:
        original = result.original.split()
        variants = list(itertools.product(*([w, *reviews.SYNONYMS.get(w, [])] for w in original)))
        wrong = text.predict(model, map(" ".join, variants)) != result.label
        costs = [sum(map(str.__ne__, original, v)) for v in itertools.compress(variants, wrong)]
        assert result.success == bool(costs)
        assert not costs or len(result.edits) == min(costs)
    assert {len(r.edits) for r in results if r.success} == {0, 1, 2}


def test_at_the_cap_a_better_edit_displaces_a_weaker_one():
    model = BagOfWords({"hot": 2.0, "mild": 1.0, "warm": 1.5, "icy": -3.0})
    source = edits.synonyms({"hot": ["warm"], "mild": ["icy"]})
    (result,) = text.attack(model, ["hot mild"], [1], edits=[source], max_edits=1)
    assert (result.text, result.success) == ("hot icy", True)


def test_a_targeted_attack_goes_to_its_target():
    def classify(texts):
        return np.array([[t.count("red") + 0.2, t.count("green"), t.count("blue")] for t in texts])

    sources = edits.default_edits({1: ["green"], 2: ["blue"]})
    results = text.attack(classify, ["a red door"] * 2, [0, 0], target=[1, 2], edits=sources)
    assert [(r.success, r.prediction, len(r.edits)) for r in results] == [
        (True, 1, 2),
        (True, 2, 2),
    ]
    assert success_table(results, "rgb")[0] == ["r", "-", "1/1", "1/1"]
    shown = f"r 0.624 -> g {results[0].after[1]:.3f} (flipped by insertion, which may change"
    assert describe(results[0], "rgb").startswith(shown)


def test_a_wrong_text_is_left_alone_and_out_of_the_statistics():
    results = text.attack(BagOfWords({"good": 1.0}, bias=0.5), ["good", "good"], [0, 1])
    assert (results[0].success, results[0].edits, results[0].queries) == (True, (), 1)
    assert [result.outcome for result in results] == ["already wrong", "failed"]
    assert (statistics(results)["correct before"], statistics(results)["successes"]) == (1, 0)


@pytest.mark.parametrize("seed", range(3))
def test_properties_on_random_texts(seed):
    rng = random.Random(seed)
    pool = ["Great", "film", "not", "isn't", "very", "really", "WEIRD", "caf\u00e9", "电影", "now"]
    model = BagOfWords(
        {token: rng.gauss(0, 1) for token in tokens(" ".join(pool) + " movie wow")}, 0.1
    )
    gaps = [" ", " ", ",  ", "-", "\n"]
    texts = ["".join(rng.choice(pool) + rng.choice(gaps) for _ in range(n % 9)) for n in range(40)]
    labels = text.predict(model, texts)
    options = {"edits": edits.default_edits({0: ["wow"], 1: ["movie"]}), "max_edits": 3}
    results = text.attack(model, texts, labels, **options)
    assert [r.success for r in results] == (
        text.predict(model, [r.text for r in results]) != labels
    ).tolist()
    assert any(r.success for r in results)
    for result in results:
        assert len(result.edits) <= 3
        assert all(result.original[e.start : e.end] == e.old for e in result.edits)
        assert not any(a.clashes(b) for a, b in itertools.combinations(result.edits, 2))
        assert negations(result.text) == negations(result.original)
    assert text.attack(model, texts[7:8], labels[7:8], **options) == results[7:8]


def test_calls_are_batched_across_texts():
    calls = []

    def classify(texts):
        calls.append(len(texts))
        return STUBBORN(texts)

    text.attack(classify, [f"alpha {n}" for n in range(100)], [1] * 100)
    assert len(calls) < 15


def test_probabilities_give_the_same_attack_as_logits():
    model = BagOfWords({"great": 4.0, "film": 3.0}, bias=-1.0)
    (soft,) = text.attack(lambda texts: model(texts).softmax(1).tolist(), ["great film"], [1])
    (raw,) = text.attack(model, ["great film"], [1])
    assert soft.success and soft.text == raw.text
    assert soft.before == pytest.approx(raw.before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"texts": "one text"}, "list of strings"),
        ({"texts": [None]}, "strings only"),
        ({"texts": ["a" * 60_000]}, "characters"),
        ({"labels": [2]}, "2 classes"),
        ({"labels": [0, 1]}, "labels has shape"),
        ({"target": 1}, "target equals"),
        ({"max_share": 20}, "from 0 to 1"),
        ({"max_queries": 0}, "max_queries"),
        ({"max_edits": -1}, "max_edits"),
        ({"classify": lambda texts: [[0, len(t.strip()) / 5] for t in texts]}, "now does not"),
        ({"tries": 0}, "tries"),
        ({"protect": ["("]}, "regular expressions"),
        ({"labels": ["spam"]}, "set classify.class_names"),
        ({"edits": edits.typos()}, "pass a list"),
        ({"heat": "gradient"}, "no gradients"),
        ({"classify": lambda texts: [0.7] * len(texts)}, "column for each class"),
        ({"classify": lambda texts: [{"label": "x"}]}, "return logits"),
        ({"classify": lambda texts: torch.full((len(texts), 2), torch.nan)}, "finite"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        text.attack(**{"classify": STUBBORN, "texts": ["alpha"], "labels": [1]} | change)


@pytest.mark.parametrize(
    ("table", "sentence", "expected"),
    [
        ({"电影": ["影片"]}, "这部电影好，电视差", ["这部影片好，电视差"]),  # noqa: RUF001
        ({"अच्छी": ["बढ़िया"]}, "यह फिल्म अच्छी है", ["यह फिल्म बढ़िया है"]),
        ({"अच्छ": ["x"], "फिल्म": ["चलचित्र"]}, "अच्छी फिल्मों फिल्म", ["अच्छी फिल्मों चलचित्र"]),
        ({"ब\u095dिया": ["x"]}, "ब\u0922\u093cिया", ["x"]),  # two spellings of one letter
        ({"நல்ல": ["சிறந்த"]}, "நல்லது நல்ல படம்", ["நல்லது சிறந்த படம்"]),
        ({"すごい": ["見事"]}, "この映画はすごいです", ["この映画は見事です"]),
        ({"ドラマ": ["劇"]}, "ドラマチックなドラマだ", ["ドラマチックな劇だ"]),
        ({"ดี": ["เยี่ยม"]}, "หนังดีมาก", ["หนังเยี่ยมมาก"]),
        ({"Good": ["fine"]}, "good, GOOD", ["fine, GOOD", "good, FINE"]),
        ({"a lot": ["much"]}, "A  lot, a. Lot, a lotus, a", ["Much, a. Lot, a lotus, a"]),
        ({"well-made": ["solid"]}, "Well-made, well made", ["Solid, well made"]),
    ],
)
def test_a_tables_keys_may_be_phrases_in_any_script_or_case(table, sentence, expected):
    assert offered(edits.synonyms(table), sentence) == expected


def test_a_lone_string_is_one_word_and_other_containers_are_refused():
    assert offered(edits.removals("Really"), "all really real") == ["all real"]
    for make, wrong in (edits.synonyms, ["a"]), (edits.facts, ["a"]), (edits.facts, {"pos": ["a"]}):
        with pytest.raises(ValueError, match="pass a dict"):
            make(wrong)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row", [list, np.array, torch.tensor])
def test_rounded_probabilities_are_still_probabilities(row):
    (result,) = text.attack(lambda texts: [row([0.83, 0.08, 0.08]) for _ in texts], ["hello"], [0])
    assert result.before == pytest.approx([0.83, 0.08, 0.08], abs=0.01)


def keyword(word):
    return lambda texts: [[0.0, 4.0 * (word in t) - 2] for t in texts]


def test_the_lectures_attack_takes_the_swap_that_most_lowers_the_true_label():
    """With three classes and a nonlinear model, against a plain search on probabilities."""
    rng = torch.Generator().manual_seed(0)
    table = {f"w{i}": [f"w{i}a", f"w{i}b"] for i in range(6)}
    vectors = {word: torch.randn(4, generator=rng) for word in table}
    vectors |= {
        s: vectors[w] + 0.4 * torch.randn(4, generator=rng) for w in table for s in table[w]
    }
    head = torch.randn(4, 3, generator=rng)

    def classify(texts):
        return torch.stack([(sum(map(vectors.get, t.split())) / 3).tanh() @ head for t in texts])

    texts = [" ".join(chosen) for chosen in itertools.combinations(table, 4)]
    labels = text.predict(classify, texts)
    results = text.synonym_attack(classify, texts, labels, table)
    for result in results:
        original = now = result.original.split()
        while classify([" ".join(now)]).argmax() == result.label:
            steps = [now[:i] + [s] + now[i + 1 :] for i, w in enumerate(original) for s in table[w]]
            p = classify([" ".join(step) for step in [now, *steps]]).softmax(1)[:, result.label]
            if p[1:].min() > p[0] - 1e-6:
                break
            now = steps[p[1:].argmin()]
        assert result.text == " ".join(now)
    assert max(len(result.edits) for result in results) > 1


@both_searches
def test_typos_go_in_one_word_of_five_unless_a_share_is_given(tries):
    (default,) = text.attack(STUBBORN, [FOURTEEN], [1], tries=tries)
    (free,) = text.attack(STUBBORN, [FOURTEEN], [1], tries=tries, max_share=1)
    assert (len(default.edits), len(free.edits)) == (3, 5)


def test_a_typo_keeps_each_vowel_sign_with_its_letter():
    assert set(edits.slips("सुंदरता")) == {"सुंरदता", "सुंददरता", "सुंदररता"}
    assert text.attack(keyword("सुंदरता"), ["यह सुंदरता है"], [1])[0].success


def test_a_success_holds_no_needless_edit():
    model = BagOfWords({"mild": 3.0, "fine": 1.0, "nice": 2.9, "icy": -9.0})
    source = edits.synonyms({"mild": ["nice"], "fine": ["icy"]})
    assert text.attack(model, ["mild fine"], [1], edits=[source])[0].text == "mild icy"


@pytest.mark.parametrize("tries", [None, 1])
@pytest.mark.parametrize(
    "spared",
    [
        "[SEP]",
        "<mask>",
        "</story>",
        "<|endoftext|>",
        '<a href="great.html">',
        "&great;",
        "https://example.org/very/great?film=1",
        "www.example.org",
        "example.com",
        "films.example.de/great",
        "great.film@example.org",
    ],
)
def test_addresses_and_special_tokens_are_left_alone(spared, tries):
    texts = [f"see {spared} today", f"看{spared}吧"]
    sources = edits.default_edits({0: ["dull"]})
    results = text.attack(keyword(spared), texts, [1, 1], edits=sources, tries=tries)
    assert [result.text for result in results] == texts
    assert not any(v.failures for v in text.checklist.probe(keyword(spared), texts).values())


def test_protect_takes_more_patterns():
    arguments = keyword("Aspirin"), ["take Aspirin, e.g.twice.Daily"], [1]
    assert text.attack(*arguments)[0].success
    assert not text.attack(*arguments, protect=["Asp[a-z]+"])[0].success
    assert not text.attack(*arguments, protect="pir")[0].success
    assert text.attack(keyword("twice"), *arguments[1:])[0].success


@pytest.mark.parametrize("heat", ["alone", "blanking"])
@pytest.mark.parametrize(("length", "place"), [(701, 0), (701, 350), (701, 700), (6000, 5999)])
def test_a_decisive_word_is_found_anywhere_in_a_long_text(heat, length, place):
    filler = ["".join(letters) for letters in itertools.product("bcdfghjklm", repeat=4)][:length]
    filler[place] = "superb"
    (result,) = text.attack(keyword("superb"), [" ".join(filler)], [1], heat=heat, max_queries=150)
    assert result.success and [edit.old for edit in result.edits] == ["superb"]


def test_a_source_may_veto_an_edit_after_the_model_has_seen_it():
    class Careful:
        def __call__(self, text, words, toward):
            return [Edit.of(word, new) for word in words for new in ("bad", "okay")]

        def approves(self, text, edit):
            return edit.new != "bad"

    model = BagOfWords({"good": 2.0, "bad": -5.0}, bias=-1.0)
    for tries in None, 2:
        assert text.attack(model, ["good"], [1], edits=[Careful()], tries=tries)[0].text == "okay"
    rules = text.sears.mine(model, ["good"], [1], table=Careful())
    assert list(map(str, rules)) == ["good -> okay"]


def test_every_synonym_gets_a_try_where_words_alone_say_nothing():
    def classify(texts):
        return [[0.0, -1.0 if t.endswith("was e") else 2.0] for t in texts]

    source = edits.synonyms({"fine": list("abcde")})
    (result,) = text.attack(classify, ["the old long film was fine"], [1], edits=[source])
    assert result.success


def test_edits_add_up_behind_a_probability_of_exactly_one():
    scores = BagOfWords({"alpha": 1.0, "bravo": 1.0}, bias=-0.5)  # only both typos flip it
    (result,) = text.attack(lambda texts: torch.eye(2)[scores(texts).argmax(1)], [FOURTEEN], [1])
    assert result.success and [edit.old for edit in result.edits] == ["alpha", "bravo"]
