from torch import nn

from cltool.plugin import register_model


@register_model("pumps", columns=["level"], classes=["high", "low"])
def pumps():
    return nn.Sequential(nn.Linear(1, 4), nn.ReLU(), nn.Linear(4, 2))
