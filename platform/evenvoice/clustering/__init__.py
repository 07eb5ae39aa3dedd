"""Pseudo-speakers from speaker embeddings."""
