"""Stage 2: reward fine-tuning, anchored to stage 1."""
