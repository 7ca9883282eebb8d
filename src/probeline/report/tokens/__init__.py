"""Offline pages that show each token's score."""
