"""Σⱼ gⱼ·yⱼ·([i = j] − yᵢ) = yᵢ·(gᵢ − Σⱼ gⱼ·yⱼ)."""


def backward(g, y):
    return y * (g - (g * y).sum(axis=-1, keepdims=True))
