"""The gradients of a convolution that is fused with a max pool."""
