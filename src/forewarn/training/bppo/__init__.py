"""Stage 1: boundary-pair preference optimisation."""
