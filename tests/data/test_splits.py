import numpy as np
import pandas as pd
import pytest

from cytolab import CytolabError
from cytolab.data.samples import Samples
from cytolab.data.splits import NO_GROUPS, assign_folds, chosen_folds, split


def random_samples(seed, cells=400, **columns):
    random = np.random.default_rng(seed)
    table = {
        "image": [f"{index}.png" for index in range(cells)],
        "label": random.choice(list("abc"), cells, p=[0.6, 0.3, 0.1]),
        "group": random.integers(cells // 4, size=cells).astype(str),
        "digest": random.integers(cells * 12, size=cells).astype(str),  # some are identical
    }
    return Samples(pd.DataFrame({name: value for name, value in (table | columns).items() if value is not None}))


@pytest.mark.parametrize("seed", range(8))
def test_no_group_or_identical_image_crosses_a_split_and_each_cell_is_tested_once(seed):
    samples, tested = assign_folds(random_samples(seed), seed), []
    for fold in chosen_folds(samples, "all"):
        table = split(samples, fold, train_share=0.5 if seed % 2 else 1).table
        assert table.groupby("group")["part"].nunique().max() == table.groupby("digest")["part"].nunique().max() == 1
        shares = table["part"].value_counts(normalize=True)
        assert 0.14 < shares["test"] < 0.27 and 0.06 < shares["validation"] < 0.18
        assert (table["label"][table["part"] == "test"] == "c").mean() == pytest.approx(0.1, abs=0.05)
        tested += table["image"][table["part"] == "test"].tolist()
    assert sorted(tested) == sorted(samples.table["image"])


def test_without_groups_the_user_is_told_and_copies_still_stay_together():
    samples = assign_folds(random_samples(0, group=None), 0)
    assert NO_GROUPS in samples.notes and samples.table.groupby("digest")["fold"].nunique().max() == 1


def test_smaller_training_sets_are_nested_and_keep_validation():
    samples = assign_folds(random_samples(0), 0)
    quarter, half, whole = (split(samples, 0, train_share=share).table["part"] for share in (0.25, 0.5, 1))
    assert (half[quarter == "train"] == "train").all() and (quarter == "validation").equals(whole == "validation")
    assert (half == "train").sum() / (whole == "train").sum() == pytest.approx(0.5, abs=0.1)


def test_given_folds_are_kept_but_may_not_cut_a_group():
    folds, digests = np.arange(400) % 5, np.arange(400).astype(str)
    assert (assign_folds(random_samples(0, fold=folds, group=None, digest=digests), 0).table["fold"] == folds).all()
    with pytest.raises(CytolabError, match="leaks"):
        assign_folds(random_samples(0, fold=folds), 0)


def test_a_training_copy_of_a_test_image_moves_to_the_test_part():
    parts = ["train"] * 18 + ["validation", "test"]
    samples = random_samples(0, 20, label=["a", "b"] * 10, group=None, part=parts, digest=[*range(19), 1])
    assert split(assign_folds(samples, 0), 0).table["part"].tolist() == ["train", "test", *parts[2:]]


def test_a_class_with_nothing_left_to_train_on_is_an_error():
    samples = assign_folds(random_samples(0, 40, label=["rare"] + ["a", "b", "c"] * 13), 0)
    with pytest.raises(CytolabError, match="no cell of rare"):
        split(samples, samples.table["fold"][0])


@pytest.mark.parametrize("seed", range(8))
def test_a_class_in_two_of_fifteen_patients_still_leaves_some_for_validation(seed):
    sizes = [30, 30] + [10] * 13
    groups = np.repeat(np.arange(15), sizes)
    labels = np.where(groups < 2, "HSIL", np.array(["Normal", "LSIL"])[np.arange(len(groups)) % 2])
    table = pd.DataFrame({"image": range(len(groups)), "digest": range(len(groups)), "label": labels, "group": groups})
    samples = assign_folds(Samples(table), seed)
    for fold in range(5):
        parts = split(samples, fold, seed=seed).table
        assert set(parts["part"]) == {"train", "validation", "test"}
        assert set(parts["label"][parts["part"] == "train"]) == set(labels)


def test_identical_images_go_to_the_fold_that_holds_most_of_them():
    samples = random_samples(0, 8, group=None, digest=[*"aaabcdef"], fold=[0, 3, 3, 0, 1, 2, 3, 4])
    assert assign_folds(samples, 0).table["fold"].tolist() == [3, 3, 3, 0, 1, 2, 3, 4]
