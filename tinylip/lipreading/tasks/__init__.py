"""What a model's outputs mean, a word or a sentence, and how they are scored."""
