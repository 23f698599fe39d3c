import pytest

from advlab.core.class_names import ClassNames

ANIMALS = [["tabby", "tabby cat"], "Café", ["crane"], ["crane", "crane bird"]]


@pytest.mark.parametrize(
    "classes, name, index",
    [
        (ANIMALS, "Tabby_Cat ", 0),
        (ANIMALS, "cafe\u0301", 1),  # as macOS spells a folder's name
        (ANIMALS, "crane bird", 3),
        (ANIMALS, "02", 2),
        (ANIMALS, "4", None),
        (ANIMALS, "-1", None),
        (ANIMALS, "t", None),
        (["1", "2", "3"], "01", 0),
        (["1", "2", "3"], "0", None),
        ([], "7", 7),
        ([], "cat", None),
    ],
)
def test_a_class_is_found_by_its_name_or_else_by_its_index(classes, name, index):
    assert ClassNames(classes).find(name) == index


def test_a_name_of_two_classes_is_refused():
    with pytest.raises(ValueError, match="could be class 2 or 3"):
        ClassNames(ANIMALS).find("crane")
