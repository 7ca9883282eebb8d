"""Activations that were computed elsewhere: arrays and .npz files."""
