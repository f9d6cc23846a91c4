"""The judge's recipe, examples and training."""
