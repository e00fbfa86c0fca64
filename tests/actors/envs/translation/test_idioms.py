"""Each idiom and primitive of the translation gives what Python and NumPy give, bit for bit."""

import functools

import pytest
from idiom_cases import CASES
from idiom_trials import Trial

from yimpala.actors.envs.translation.machine.code import UntranslatableError
from yimpala.actors.envs.translation.operations.registry import REPLACEMENTS
from yimpala.actors.envs.translation.syntax import calls


class NotingReplacements(dict):
    """The table of replacements, which notes those that are looked up."""

    def __init__(self):
        super().__init__(REPLACEMENTS)
        self.used = set()

    def __getitem__(self, function):
        self.used.add(found := super().__getitem__(function))
        return found

    def get(self, function, default=None):
        self.used.add(found := super().get(function, default))
        return found


@functools.cache
def trial_of(topic):
    """A topic's cases, translated, and the replacements which that took."""
    trial, table = Trial(CASES[topic]), NotingReplacements()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "REPLACEMENTS", table)
        trial.translate()
    return trial, table.used


@pytest.mark.parametrize("topic", CASES)
def test_the_translation_gives_pythons_results(topic):
    trial, _ = trial_of(topic)
    assert trial.differences() == {}


def test_each_replacement_has_a_case():
    used = {replacement for topic in CASES for replacement in trial_of(topic)[1]}
    folders = (".operations.", ".idioms.python.", ".idioms.arrays.", ".idioms.sampling.")
    unused = [
        getattr(function, "__qualname__", function)
        for function, replacement in REPLACEMENTS.items()
        if replacement not in used
        and any(x in getattr(replacement, "write", replacement).__module__ for x in folders)
    ]
    assert unused == ["set.pop"]  # which is always refused


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("big * ints.item(0)", "more than 64 bits"),
        ("int(nan)", "NaN"),
        ("y ** x", "not finite"),
        ("u8 + k", "does not fit"),
        ("i8s[0] = i64 * 60; i8s", "does not fit"),
        ("nan in [x, nan]", "NaN is looked for"),
        ("sorted([x, nan, y])", "NaN is sorted"),
        ("copy.deepcopy([items] * n)", "same object twice"),
        ("rng.normal(0, y)", "out of range"),
        ("np.linalg.inv(m * 0)", "inv raises"),
    ],
)
def test_python_takes_over_where_the_result_could_differ(case, cause):
    trial = Trial([case])
    trial.translate()
    with pytest.raises(UntranslatableError, match=cause):
        trial.differences()


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("members.pop()", "order of a set"),
        ("members.add(n); sum(z * x for z in members)", "order of a set"),
        ("list(zip((rng.random() for _ in v), iter(v)))", "side effects"),
        ("np.sqrt(i8s)", "float16"),
        ("np.sum(v, where=bs)", "sum with where="),
        ("np.percentile(m, 50, 0, out=m[0])", "out="),
        ("np.add(v, 1, where=bs)", "without `out`"),
        ("copy.deepcopy(rng)", "copies a generator"),
        ("chars.tolist()", "texts from an array"),
    ],
)
def test_what_cannot_be_translated_is_refused_with_its_cause(case, cause):
    with pytest.raises(UntranslatableError, match=cause):
        Trial([case]).translate()
