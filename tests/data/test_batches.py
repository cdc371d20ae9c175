import numpy as np
import pytest

from cytolab.data.feeding import pixel_store
from cytolab.data.feeding.augment import for_classes
from cytolab.data.feeding.batches import BalancedSampler, Batches, batch_loader
from cytolab.data.feeding.framing import PADDING, Frame


def two_epochs(workers):
    same = np.repeat(np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3), dtype=np.uint8), 8, axis=0)
    labels = np.zeros(8, int)
    plan = BalancedSampler(labels, 2, 0, seed=0)
    loader, seen = batch_loader(Batches(same, labels, for_classes(1, 0.6, 1.5)), plan, workers), []
    for epoch in range(2):
        plan.set_epoch(epoch)
        seen += [image.numpy().tobytes() for images, _ in loader for image in images]
    return seen


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_and_epochs_get_different_augmentations_whatever_their_number():
    seen = two_epochs(workers=2)
    assert len(set(seen)) == 16 and seen == two_epochs(workers=0)


def test_balance_draws_classes_equally_and_none_draws_each_cell_once():
    labels = np.repeat([0, 1, 2], [80, 12, 4])
    drawn = {
        balance: np.concatenate([rows for rows, _ in BalancedSampler(labels, 8, balance, 0)]) for balance in (0, 1)
    }
    assert sorted(drawn[0]) == list(range(96))
    np.testing.assert_allclose(np.bincount(labels[drawn[1]]), 32, atol=6)


def test_devices_share_an_epoch_without_overlap():
    plans = [BalancedSampler(np.zeros(40, int), 4, 0, 0, rank, world=2) for rank in (0, 1)]
    assert sorted(np.concatenate([rows for plan in plans for rows, _ in plan])) == list(range(40))


def test_a_frame_keeps_shape_and_the_order_of_sizes():
    frame = Frame(size=64, reference=200)

    def extent(height, width):
        cell = (frame(np.zeros((height, width, 3), np.uint8)) != PADDING).all(2)
        return cell.any(1).sum(), cell.any(0).sum()

    assert [extent(50, 25), extent(200, 100), extent(800, 400)] == [(32, 16), (64, 32), (64, 32)]


def test_each_image_is_decoded_once(cells, monkeypatch):
    paths, reads, read_rgb = sorted(cells.glob("HSIL/*3.png"))[:3], [], pixel_store.read_rgb
    monkeypatch.setattr(pixel_store, "read_rgb", lambda path: reads.append(path) or read_rgb(path))
    store = pixel_store.PixelStore(paths, Frame(64, 64))
    store[[2]]
    np.testing.assert_array_equal(store[:], [read_rgb(path) for path in paths])
    assert sorted(reads) == paths
