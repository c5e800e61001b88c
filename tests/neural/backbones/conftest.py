import pytest
import timm
import torch
from safetensors.torch import save_file


@pytest.fixture
def vit():
    """The settings for a tiny vision transformer, with random weights in a local file."""
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit", img_size=32).state_dict(), "vit.safetensors")
    encoder = {"model.encoder": "timm:test_vit", "model.weights": "vit.safetensors"}
    return encoder | {"model.image_size": "stored", "train.steps": 4}
