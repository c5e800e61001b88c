"""The names by which files are the parts of a split."""

import pytest
from own_data import readings, save

import cltool
from cltool.data.own.sides import FREE, TEST, TRAIN, VALIDATION, named_parts


def parts(*paths):
    found = named_parts([("top", *path.split("/")) for path in paths])
    return [("/".join(place[1:]), side) for place, side in found]


@pytest.mark.parametrize(
    ("train", "test", "domain"),
    [
        ("claimsTrain", "claimsTest", "claims"),
        ("ClaimsTrainingData", "ClaimsTestingData", "Claims_Data"),
        ("claimstrain", "claimstest", "claims"),
        ("KDDTrain", "KDDTest", "KDD"),
        ("TRAIN_x", "TEST_x", "x"),
        ("trainX", "testX", "X"),
        ("train1", "test1", "1"),
        ("train", "test1", ""),
        ("trainset", "testset", ""),
        ("TrainingSet", "test_dataset", ""),
        ("datatraining", "datatest", ""),
        ("train", "holdout", ""),
        ("sales_train", "Sales_Hold-Out", "sales"),
        ("sales_train_v2", "sales_heldout_v2", "sales_v2"),
        ("blood_test_train", "blood_test_test", "blood_test"),
        ("trainFiles/a", "testFiles/a", "Files/a"),
    ],
)
def test_the_spellings_of_a_split(train, test, domain):
    assert parts(train, test) == [(domain, TRAIN), (domain, TEST)]


@pytest.mark.parametrize("word", ["val", "Valid", "Validation", "Dev", "Eval"])
def test_the_spellings_of_a_validation_part(word):
    assert parts("caseTrain", f"case{word}") == [("case", TRAIN), ("case", VALIDATION)]


@pytest.mark.parametrize(
    "names",
    [
        ["train_u6lujuX", "test_Y3wMUE5"],
        ["x_train_2024", "x_test_2025"],
        ["train", "sales_test_v2"],
        ["claims_2024", "claims_test_2025"],
        ["january", "finalTestSet"],
        ["january", "march_holdout"],
        ["datatraining", "datatest", "datatest2"],
    ],
)
def test_a_test_part_is_held_out_even_if_its_name_matches_no_other(names):
    assert parts(*names)[-1][1] == TEST


@pytest.mark.parametrize(
    "names",
    [
        ["contest", "latest", "la", "training_center", "blood_test_1", "blood_test_2", "urine_1"],
        ["training_center", "north", "south"],
        ["test1", "test2"],
        ["bloodTest", "urineTest"],
        ["trainers", "testers", "interval", "devices", "Protest", "CONTEST"],
        ["validClaims", "invalidClaims"],
    ],
)
def test_names_that_only_contain_such_a_word_stay_as_they_are(names):
    assert parts(*names) == [(name, FREE) for name in names]


def test_a_site_keeps_its_name_beside_a_split():
    found = parts("north_train", "north_test", "training_center")
    assert found == [("north", TRAIN), ("north", TEST), ("training_center", FREE)]


def test_a_test_file_in_camel_case_is_not_trained_on():
    files = [save(readings(1, rows=40, seed=1), "claimsTest.csv"), save(readings(1), "claimsTrain.csv")]
    (domain,) = cltool.prepare("table", source=files, label="state").domains
    assert (domain.name, domain.train, domain.test, domain.is_split_given) == ("claims", 150, 40, True)
