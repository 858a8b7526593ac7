import copy
import pickle

import pytest

from reconciler.model.errors import describe
from reconciler.model.value import SecretText, Value, text_of


def test_a_value_neither_prints_nor_serialises():
    value = Value(b"hunter2")
    assert "hunter2" not in f"{value} {value!r} {[value, SecretText('hunter2')]}"
    with pytest.raises(TypeError):
        pickle.dumps(value)


def test_a_foreign_exception_is_told_by_type_alone():
    assert describe(KeyError("hunter2")) == "internal error (KeyError); please report it as a bug"


def test_a_secret_text_never_prints_but_keeps_its_text():
    text = SecretText("hunter2")
    printed = [str(text), f"{text}", f"{text!s:>20}", f"{text:>20}", "%s" % text]  # noqa: UP031
    assert {it.strip() for it in printed} == {"<secret>"}
    assert text_of(SecretText(text)) == copy.deepcopy(text) == "hunter2"
