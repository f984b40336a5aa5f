"""ResNet-18 (He et al., 2015)."""

import wootz.core as mx
from wootz import nn


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.norm = nn.BatchNorm(outputs)

    def __call__(self, x: mx.array) -> mx.array:
        return self.norm(self.conv(x))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = (
            ConvNorm(inputs, outputs, 3, stride),
            ConvNorm(outputs, outputs, 3, 1),
        )
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def __call__(self, x: mx.array) -> mx.array:
        return nn.relu(self.second(nn.relu(self.first(x))) + self.shortcut(x))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.stem, self.pool = ConvNorm(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)
        self.blocks = list(map(Residual, widths, widths[1:]))
        self.head = nn.Linear(512, 1000)

    def __call__(self, images: mx.array) -> mx.array:
        x = self.pool(nn.relu(self.stem(images)))
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean((1, 2)))
