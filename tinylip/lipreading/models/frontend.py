"""What `tinylip` and `lipnet` share: convolutions that turn each frame into a vector."""

from tinylip import nn, ops
from tinylip.lipreading.augment import count_to
from tinylip.tensor import Operand, Tensor, operands

HEIGHT, WIDTH = 24, 32  # of the frames that are read
STILL = 1e-3  # the variance below which motion is taken for noise, and not scaled up


class Frontend(nn.Module):
    """From clips (N, T, H, W, 1) to features (N, T, F).

    A second channel holds the motion: each frame's difference from the clip's mean frame, scaled
    to unit variance. It hides most of the speaker's appearance, and how far their mouth opens.

    Batch norm follows each pool. That lets the convolution fuse with the pool, whose backward pass
    then visits only the argmax of each window. It also leaves a quarter as much to normalise.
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

    def forward(self, clips: Operand, lengths: Operand | None = None) -> Tensor:
        """`lengths` (N,) counts the frames before the padding, which then changes nothing."""
        (clips,) = operands(clips)
        counts: Tensor | int = clips.shape[1]
        if lengths is None:
            motion = clips - clips.mean(axis=1, keepdims=True)
        else:
            counts = operands(clips, lengths)[1].reshape(-1, 1, 1, 1, 1)
            left = counts - Tensor.wrap(count_to(clips.shape[1], clips.data)[:, None, None, None])
            real = ops.relu(left) - ops.relu(left - 1)  # 1 or 0; a comparison would not export
            clips = clips * real
            motion = (clips - clips.sum(axis=1, keepdims=True) / counts) * real
        energy = (motion * motion).mean(axis=(2, 3), keepdims=True).sum(axis=1, keepdims=True)
        motion = motion / ops.sqrt(energy / counts + STILL)
        features: Tensor = self.layers(ops.concatenate([clips, motion], axis=-1))
        return features
