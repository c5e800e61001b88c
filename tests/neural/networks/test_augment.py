import pytest
import torch
from torch.nn import functional as F

from cltool.neural.networks.augment import flipped, padded_crop, recoloured, resized_crop


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_a_flip_mirrors_about_half_of_the_images_left_to_right():
    images = flipped(torch.tensor([[1, 2], [3, 4]]).view(1, 2, 2, 1).expand(400, 2, 2, 1)).flatten(1)
    forms, counts = images.unique(dim=0, return_counts=True)
    assert forms.tolist() == [[1, 2, 3, 4], [2, 1, 4, 3]]
    assert counts.min() > 160


def test_a_padded_crop_is_any_window_of_the_padded_image():
    image = torch.arange(1.0, 21).view(4, 5)
    windows = F.pad(image, [2] * 4).unfold(0, 4, 1).unfold(1, 5, 1).flatten(0, 1)
    crops = padded_crop(image.view(1, 4, 5, 1).expand(400, -1, -1, -1), 2)[..., 0]
    assert torch.equal(crops.unique(dim=0), windows.unique(dim=0))


def test_a_resized_crop_lies_within_the_image_and_has_the_area_and_shape_asked_for():
    ramp = (torch.arange(64) + 0.5) / 64
    places = torch.stack(torch.meshgrid(ramp, ramp, indexing="ij"), -1)
    crops = resized_crop(places.expand(2000, -1, -1, -1), 0.2)
    height, width = 2 * (crops[:, 48, 48] - crops[:, 16, 16]).T
    assert [float(each) for each in (height * width).aminmax()] == pytest.approx([0.2, 1], abs=0.01)
    assert [float(each) for each in (width / height).aminmax()] == pytest.approx([3 / 4, 4 / 3], abs=0.01)
    assert (crops[:, 8, 8] > crops[:, 4, 4]).all()  # past an edge it would be flat
    assert (crops[:, -4, -4] > crops[:, -8, -8]).all()


def test_colours_change_for_most_images_and_vanish_for_a_fifth():
    pixel = torch.tensor([200, 100, 50], dtype=torch.uint8)
    pixels = recoloured(pixel.expand(4000, 1, 1, 3)).view(-1, 3)
    assert (pixels.std(1) < 1e-3).float().mean().item() == pytest.approx(0.2, abs=0.02)
    assert (pixels == pixel).all(1).float().mean().item() == pytest.approx(0.16, abs=0.02)
    assert 0 <= pixels.min() < pixels.max() <= 255
