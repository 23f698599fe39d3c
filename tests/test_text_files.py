"""Users' files, and the extra."""

import csv
import json

import pytest

from advlab.course.topics import NAMES, make_topics
from advlab.text.reading import read_table, read_texts

TEXTS, LABELS = ["Très bien, oui", "这部电影很差"], ["pos", "neg"]


def saved(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"Très bien, oui",pos\n这部电影很差,neg\n'),
        ("a.csv", '"pos","Très bien, oui"\n"neg","这部电影很差"'),
        ("a.csv", "\ufeffLabel ; Text\r\n\r\npos;Très bien, oui\r\n;\r\nneg;这部电影很差\r\n"),
        ("a.csv", "sep=;\nMy reviews;;\nid;text;label\n1;Très bien, oui;pos\n2;这部电影很差;neg\n"),
        ("a.csv", "Input;Output\ntext;label\nTrès bien, oui;pos\n这部电影很差;neg\n"),
        ("a.csv", "Très bien, oui;pos;\n这部电影很差;neg;\n"),
        ("a.csv", "text;label\nTrès bien, oui;pos\n这部电影很差;neg\nTotal:;2\n"),
        ("a.tsv", "Très bien, oui\tpos\n这部电影很差\tneg\n"),
        (
            "a.jsonl",
            '{"text": "Très bien, oui", "label": "pos"}\n\n{"label":"neg","text":"这部电影很差"}',
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    data = read_texts(saved(tmp_path, name, content))
    assert (data.texts, data.labels) == (TEXTS, LABELS)


def test_half_an_emoji_in_json_does_not_reach_the_tokenizer(tmp_path):
    assert read_texts(saved(tmp_path, "a.jsonl", r'{"text": "fun \ud83d"}')).texts == ["fun ?"]


def test_labels_are_unified_and_an_unknown_header_is_dropped(tmp_path):
    data = read_texts(saved(tmp_path, "a.csv", "Kritik,Note\nsehr gut,1.0\ngut so, 1\nnaja,0\n"))
    assert (data.labels, data.lines) == (["1", "1", "0"], [2, 3, 4])


@pytest.mark.parametrize("name", ["", "idx", "Index", "Unnamed: 0"])
def test_row_numbers_are_not_labels(tmp_path, name):
    data = read_texts(saved(tmp_path, "a.csv", f"{name},text\n0,good film\n1,bad film\n"))
    assert (data.texts, data.labels) == (["good film", "bad film"], None)


def test_short_texts_are_taken_for_neither_a_header_nor_labels(tmp_path):
    texts = [f"{word}极了" for word in "好差烂糟坏惨"]
    rows = zip(texts, ["positive"] + ["negative"] * 5, strict=True)
    assert read_texts(saved(tmp_path, "a.csv", "\n".join(map(",".join, rows)))).texts == texts


def test_quotes_in_an_unquoted_tsv_stay_text(tmp_path):
    data = read_texts(saved(tmp_path, "a.tsv", '"Up" is fine\t1\n"so bad\t0\nvery good\t1\n'))
    assert data.texts == ['"Up" is fine', '"so bad', "very good"]


@pytest.mark.parametrize("form", ["{text}\t{label}", "{label}\t{text}", "7\t{text}\t{label}"])
def test_two_stray_quotes_in_an_unquoted_tsv_join_no_rows(tmp_path, form):
    texts = ["so good", '"so bad', "very good", 'said he"']
    lines = [form.format(text=text, label=row % 2) for row, text in enumerate(texts)]
    header = form.format(text="text", label="label")
    data = read_texts(saved(tmp_path, "a.tsv", "\n".join([header, *lines])))
    assert (data.texts, data.labels) == (texts, ["0", "1", "0", "1"])


@pytest.mark.parametrize("text_at", range(3))
def test_a_quoted_tsv_keeps_texts_of_several_lines(tmp_path, text_at):
    texts = ['two\nlines "quoted"', "a\ttab", "a\ttab and\n\nthree lines"]
    rows = [["text", "label", "id"], *([text, "1", "x"] for text in texts)]
    with (tmp_path / "a.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(row[-text_at:] + row[:-text_at] for row in rows)
    assert read_texts(tmp_path / "a.tsv").texts == texts


@pytest.mark.parametrize("content", ["-1 so so\n1 fine\n0 bad\n", "so so,-1\nfine,1\nbad,0\n"])
def test_a_first_row_with_the_label_minus_one_is_no_header(tmp_path, content):
    data = read_texts(saved(tmp_path, "a.csv", content))
    assert (data.texts, data.labels) == (["so so", "fine", "bad"], ["-1", "1", "0"])


def test_chosen_columns_and_texts_without_labels(tmp_path):
    path = saved(tmp_path, "a.csv", "who,said,mood\nx,hello there,glad\n")
    assert read_texts(path, "said", "3").labels == ["glad"]
    lines = read_texts(saved(tmp_path, "a.txt", "well, yes\n\noh, no\n"))
    assert (lines.texts, lines.labels) == (["well, yes", "oh, no"], None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no texts"),
        ("a.csv", "1,\n0,\n", "no letters in column 1"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b", "label": NaN}', "line 2: no label"),
        ("a.csv", "text,label\nok,1\ntrès,0\n".encode("latin-1"), "not utf-8 text"),
        ("a.csv", "text,label\nok,1\nwell, no,0\n", "line 3: expected 2 cells, not 3"),
        ("a.csv", 'text,label\n"ok,1\nno,0\n', "line 2: .* quotes"),
        ("a.csv", 'text,label\n"two\nlines",1\nno,\n', "line 4: no label"),
        ("a.csv", "1,2,some text\n", "cannot tell which .* --text-column"),
        ("a.csv", "".join(f"{i},film {i},very good\n" for i in range(3)), "cannot tell which"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": ', "line 2: not a whole JSON object"),
    ],
)
def test_an_unreadable_file_names_the_line_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        read_texts(saved(tmp_path, name, content))


def test_word_tables(tmp_path):
    table = read_table(
        saved(tmp_path, "a.csv", "\ufeffFilm;movie;picture\n\ngood; fine;\nfilm;pic\n")
    )
    assert table == {"film": ["movie", "picture", "pic"], "good": ["fine"]}
    with pytest.raises(ValueError, match="line 2: 'bad' stands alone"):
        read_table(saved(tmp_path, "b.csv", "film,movie\nbad\n"))


@pytest.mark.parametrize("name", ["stsa.binary.dev", "custrev.all", "a.txt", "a.csv", "a.tsv"])
def test_lines_of_a_label_and_a_text(tmp_path, name):
    content = '1 a stirring , funny film \n0 \n0 " flat " , dull , and 2 long\n1 10 out of 10\n'
    data = read_texts(saved(tmp_path, name, content))
    assert data.texts == ["a stirring , funny film", '" flat " , dull , and 2 long', "10 out of 10"]
    assert (data.labels, data.lines, data.skipped) == (["1", "0", "1"], [1, 3, 4], 1)


def test_texts_that_begin_with_numbers_stay_whole(tmp_path):
    assert read_texts(saved(tmp_path, "a.csv", "1 star,neg\n5 stars,pos\n")).labels == [
        "neg",
        "pos",
    ]
    assert read_texts(saved(tmp_path, "a.txt", "1 star\nfine\nbad\n")).labels is None
    path = saved(tmp_path, "b.txt", "1 star\n5 stars\n")
    assert read_texts(path, separator="none").texts == ["1 star", "5 stars"]


def test_a_class_a_title_and_a_text_without_a_header(tmp_path):
    rows = '"3","Oil up","Prices ""soar"", again"\n"1","",""\n"1","Vote held","It was close"\n'
    path = saved(tmp_path, "a.csv", rows)
    data = read_texts(path)
    assert data.texts == ['Oil up Prices "soar", again', "Vote held It was close"]
    assert (data.labels, data.skipped) == (["3", "1"], 1)
    assert read_texts(path, "2+3", "1") == data
    assert read_texts(path, "2", "1").texts == ["Oil up", "Vote held"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'text,label\n"Très bien, oui",pos\n,neg\n'),
        ("a.txt", "text;label\nTrès bien, oui;pos\n  ;neg\n"),
        ("a.jsonl", '{"text": "Très bien, oui", "label": "pos"}\n{"text": null, "label": "neg"}'),
    ],
)
def test_a_misleading_name_and_an_empty_text(tmp_path, name, content):
    data = read_texts(saved(tmp_path, name, content))
    assert (data.texts, data.labels, data.skipped) == (TEXTS[:1], LABELS[:1], 1)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_another_encoding_needs_its_option(tmp_path, encoding):
    path = saved(tmp_path, "a.txt", "1 très\x85 bien\n0 non\n".encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read_texts(path)
    assert read_texts(path, encoding=encoding).texts == ["très\x85 bien", "non"]


def test_an_unclear_separator_needs_its_option(tmp_path):
    path = saved(tmp_path, "a.csv", "well, yes;pos\noh, no;neg\n")
    with pytest.raises(ValueError, match="semicolon or comma; choose with --separator"):
        read_texts(path)
    assert read_texts(path, separator="semicolon").labels == ["pos", "neg"]


def test_files_that_a_quadratic_reader_would_never_finish(tmp_path):
    text = "a" + " " * 40_000 + "b"
    path = saved(tmp_path, "a.csv", "text,label\n" + f'"{text}",1 \n"x",0 \n"y","1" \n' * 100)
    assert read_texts(path).texts == [text, "x", "y"] * 100
    records = (json.dumps({f"key{i}": i, "text": "a", "label": 1}) for i in range(40_000))
    assert len(read_texts(saved(tmp_path, "a.jsonl", "\n".join(records))).texts) == 40_000


@pytest.mark.slow
def test_the_extra_on_a_users_file(python, tmp_path):
    texts, y = make_topics(80, seed=0)
    with (tmp_path / "mine.csv").open("w", encoding="utf-16", newline="") as file:
        rows = [("x", f"电影 {t}", f"é{NAMES[c]}") for t, c in zip(texts, y, strict=True)]
        csv.writer(file, delimiter=";").writerows([*rows, ("x", "", "none")])
    options = "--encoding", "utf-16", "--text", "2", "--label", "3", "--set", "max_edits=3"
    run = python("-m", "extras.text_attacks", "--data", tmp_path / "mine.csv", *options)
    assert run.returncode == 0, run.stderr
    assert "é" + NAMES[0] in run.stdout and max(map(len, run.stdout.splitlines())) <= 100
    assert run.stdout.count("Notice:") == 5 and "60 training and 20 test texts" in run.stdout
    assert "Rows skipped for having no text: 1" in run.stdout and "max_edits=3" in run.stdout


@pytest.mark.slow
def test_the_generated_topics_are_learnable_but_not_trivial():
    from advlab.course.text_models import train_word_cnn
    from advlab.text import predict

    model = train_word_cnn(*make_topics(1000, seed=0), len(NAMES))
    texts, y = make_topics(500, seed=1)
    assert 0.8 < (predict(model, texts) == y).float().mean() < 0.98
