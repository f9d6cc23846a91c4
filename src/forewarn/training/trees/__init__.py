"""Fitting the learned scorer's boosted trees, and a cascade on top of them."""
