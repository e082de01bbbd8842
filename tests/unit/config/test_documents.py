import time

import pytest

from rayservice.config.documents import MAX_FILE_BYTES, parse_document, parse_yaml, read_yaml

TEXT = "name: caf\u00e9\nlines: |\n  one\n  two\n"
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
BOMB = "a: &a0 [x, x]\n" + "".join(f"k{n}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
def test_encodings_and_line_ends_give_the_same_data(tmp_path, encoding, ending, bom):
    (tmp_path / "file").write_bytes((bom + TEXT.replace("\n", ending)).encode(encoding))
    assert read_yaml(tmp_path / "file") == {"name": "caf\u00e9", "lines": "one\ntwo\n"}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e-3", 0.001), ("1_000", 1000), ("0644", 420), ("0x10", 16), ("09", 9), ("-.5", -0.5), ("~", None)],
        *[("no", False), ("On", True), ("'no'", "no"), ("!!str 5", "5"), ("y", "y"), ("1.2.3", "1.2.3")],
        *[("2024-01-31", "2024-01-31"), ("12:30", "12:30"), ("9007199254740993", 2**53 + 1), ("=", "=")],
    ],
)
def test_scalars_are_read_as_kubernetes_reads_them(text, value):
    assert repr(parse_yaml(f"key: {text}")["key"]) == repr(value)


def test_keys_are_always_text():
    assert parse_yaml("{on: 1, 1.10: 2, null: 3}") == {"on": 1, "1.10": 2, "null": 3}


def test_own_keys_outrank_merged_ones_and_earlier_merges_later_ones():
    data = parse_yaml("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 0, <<: [*a, *b]}")
    assert data["c"] == {"x": 0, "y": 1, "z": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  b: 1\n  b: 2", "line 3: a.b: this key is set twice"),
        ("a:\n\tb: hunter2", "line 2: not valid YAML.*not tabs"),
        ("a:\xa0hunter2\nb: 2", "no-break spaces"),
        ("```yaml\na: 1\n```", "Markdown fence"),
        ("a: {{ .Values.hunter2 }}", "render the template"),
        ("a: !!python/name:os.getcwd hunter2", "tags are not supported"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: {<<: 1}", "<< takes a mapping"),
        ("a: 1\n---\nb: 2", "line 3: a second YAML document"),
        ("a: hunter2\0", "control characters"),
        pytest.param(BOMB, "over 100,000 values", id="aliases of lists"),
        pytest.param(f"a: &a {'x' * 500_000}\nb: [{'*a,' * 100}]", "over 100,000 values", id="aliases of text"),
        pytest.param("[" * 500_000, "over 50 levels", id="nesting"),
        pytest.param(f"a: &a {'[' * 40}{']' * 40}\nb: {'[' * 40}*a{']' * 40}", "over 50 levels", id="nested aliases"),
        pytest.param("#" * (MAX_FILE_BYTES + 1), "over 1 MiB", id="size"),
    ],
)
def test_bad_text_is_refused_quickly_and_not_quoted(text, message):
    began = time.process_time()
    with pytest.raises(ValueError, match=message) as caught:
        parse_yaml(text)
    assert time.process_time() - began < 2
    assert "hunter2" not in str(caught.value)


def test_a_file_that_cannot_be_read_says_why(tmp_path):
    (tmp_path / "latin").write_bytes(b"a: 1\nb: caf\xe9\n")
    for name, message in {"latin": "line 2: not UTF-8", "absent": "No such file", ".": "Is a directory"}.items():
        with pytest.raises(ValueError, match=message):
            read_yaml(tmp_path / name)


def test_a_bom_does_not_change_the_message_for_a_bad_byte(tmp_path):
    (tmp_path / "file").write_bytes(b"\xef\xbb\xbfa: 1\n\xe9\n\n")
    with pytest.raises(ValueError, match="line 2: not UTF-8 text"):
        read_yaml(tmp_path / "file")


def test_lines_lead_into_embedded_yaml():
    document = parse_document("# note\nspec:\n  text: |\n    list:\n      - a: 1\n        b: 2\n")
    assert document.line_of(("spec", "text", "list", 0, "b")) == 6
    assert document.line_of(("spec", "absent", "deeper")) == 2
