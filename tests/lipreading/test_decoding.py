from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest

from tinylip import ops
from tinylip.errors import InputError
from tinylip.lipreading.decoding import beam_search, greedy
from tinylip.lipreading.language import language_for

LETTERS = ("<blank>", " ", "a", "b")
ALPHABET = ("<blank>", *" abcdefghijklmnopqrstuvwxyzé")


def random_frames(seed, frames=6, classes=4):
    return np.random.default_rng(seed).dirichlet(np.full(classes, 2.0), frames)


def every_spelling(probabilities):
    """The oracle: add up all the paths, one by one."""
    totals = defaultdict(float)
    for path in product(range(len(LETTERS)), repeat=len(probabilities)):
        text = "".join(LETTERS[index] for index, _ in groupby(path) if index)
        totals[text] += probabilities[range(len(path)), path].prod()
    return totals


def spelled(path, sureness=0.9):
    """Frames that lean towards this path, in which - is the blank."""
    frames = np.full((len(path), len(ALPHABET)), (1 - sureness) / (len(ALPHABET) - 1))
    frames[range(len(path)), [0 if x == "-" else ALPHABET.index(x) for x in path]] = sureness
    return frames


def search(frames, width=32, **options):
    return beam_search(frames, ALPHABET, width, language_for(ALPHABET, **options)[0])


def test_greedy_merges_repeats_and_keeps_letters_that_a_blank_parts():
    assert greedy(spelled(" -gg-re-een  - a- "), ALPHABET) == "green a"
    assert greedy(spelled("---"), ALPHABET) == ""


def test_beam_search_adds_up_the_paths_that_greedy_decoding_misses():
    frames = np.array([[0.6, 0, 0.4, 0]] * 2)
    assert greedy(frames, LETTERS) == ""
    assert beam_search(frames, LETTERS, 4)[0] == ("a", pytest.approx(0.64))


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_every_sentence_s_exact_probability(seed):
    frames, expected = random_frames(seed), defaultdict(float)
    for text, probability in every_spelling(frames).items():
        expected[" ".join(text.split())] += probability
    found = beam_search(frames, LETTERS, 10_000)
    assert dict(found) == pytest.approx(expected)
    assert [p for _, p in found] == sorted((p for _, p in found), reverse=True)


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({"vocabulary": ["aa", "ab", "b"]}, lambda words: set(words) <= {"aa", "ab", "b"}),
        ({"grammar": [["a", "aa"], ["bb"]]}, lambda words: words in (["a", "bb"], ["aa", "bb"])),
    ],
)
def test_a_language_keeps_exactly_its_own_sentences(options, allowed):
    frames = random_frames(0, 7)
    expected = {text: p for text, p in every_spelling(frames).items() if allowed(text.split(" "))}
    found = beam_search(frames, LETTERS, 10_000, language_for(LETTERS, **options)[0])
    assert dict(found) == pytest.approx(expected)


def test_a_sentence_s_probability_is_what_the_loss_says():
    frames = spelled("-bb-in- -a-", 0.6)
    (text, probability), *_ = search(frames, grammar=[["bin"], ["a"]])
    loss = ops.ctc_loss(np.log(frames)[None], [[ALPHABET.index(x) for x in text]], [11], [5])
    assert -np.log(probability) == pytest.approx(loss.item())


def test_a_vocabulary_mends_spelling_and_the_grammar_mends_order():
    frames = spelled("-bim- -blu-- -at- -f- -to-- -now-")
    assert search(frames)[0][0] == "bim blu at f to now"
    assert search(frames, grammar="grid")[0][0] == "bin blue at f two now"
    assert search(spelled("-nov- -bim-"), vocabulary="GRID")[0][0] == "now bin"


def test_even_a_narrow_beam_finishes_a_sentence_if_one_fits():
    grammar = [["green"], ["soon"]]  # ten characters, and two blanks in double letters
    assert [text for text, _ in search(spelled("-" * 12, 1), 2, grammar=grammar)] == ["green soon"]
    assert search(spelled("-" * 11), grammar=grammar) == []


def test_a_long_clip_does_not_underflow():
    assert search(spelled("ab-" * 700, 0.5), 2, vocabulary=["ab" * 700])[0][0] == "ab" * 700


def test_a_file_of_words_may_be_saved_in_any_usual_way(tmp_path):
    file = tmp_path / "words.txt"
    file.write_bytes("\ufeffCafe\u0301,  TEA\r\n\r\n\tnow \r\n".encode())
    assert search(spelled("-cafe- -no--"), grammar=file)[0][0] == "café now"
    assert search(spelled("-no-- -tee-"), vocabulary=str(file))[0][0] == "now tea"


def test_words_that_the_model_cannot_spell_are_left_out_with_a_warning():
    language, (note,) = language_for(LETTERS, vocabulary=["ab", "cab"])
    assert "cab" in note
    assert list(language.moves[0]) == ["a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocabulary": []}, "no words"),
        ({"grammar": [["a"], []]}, "no words"),
        ({"grammar": [["a"], ["c", "d"]]}, "any of these words: c, d"),
        ({"grammar": "missing.txt"}, "no file missing.txt"),
        ({"grammar": "grid", "vocabulary": "grid"}, "not both"),
    ],
)
def test_an_unusable_language_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        language_for(LETTERS, **options)
