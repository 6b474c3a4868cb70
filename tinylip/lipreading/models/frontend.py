"""What `tinylip` and `lipnet` share: convolutions that turn each frame into a vector."""

from tinylip import nn, ops
from tinylip.tensor import Tensor

HEIGHT, WIDTH = 16, 24  # of the frames that are read


class Frontend(nn.Module):
    """From clips and their motion, both (N, T, H, W, 1), to features (N, T, F).

    Batch norm follows each pool. That lets the convolution fuse with the pool, whose backward pass
    then visits only the winners, and it leaves a quarter as much to normalise.
    """

    def __init__(self, height: int, width: int, features: int) -> None:
        # Larger frames are averaged down, so that the cost and the weights stay the same.
        shrink = 1, max(round(height / HEIGHT), 1), max(round(width / WIDTH), 1)
        layers: list[nn.Module] = [nn.AvgPool3D(shrink)] if max(shrink) > 1 else []
        height, width, channels = height // shrink[1], width // shrink[2], 2
        for filters, frames in (16, 3), (32, 1):
            layers += [
                nn.Conv3D(channels, filters, (frames, 3, 3), padding="same", bias=False),
                nn.MaxPool3D((1, min(height, 2), min(width, 2))),
                nn.BatchNorm(filters),
                nn.ReLU(),
            ]
            height, width, channels = max(height // 2, 1), max(width // 2, 1), filters
        self.layers = nn.Sequential(
            *layers,
            nn.Flatten(2),
            nn.Dropout(0.1),
            nn.Dense(height * width * channels, features, bias=False),
            nn.BatchNorm(features),
            nn.ReLU(),
        )

    def forward(self, clips: Tensor, motion: Tensor) -> Tensor:
        features: Tensor = self.layers(ops.concatenate([clips, 3 * motion], axis=-1))
        return features
