"""Manifests, audio, importers and the demo corpus."""
