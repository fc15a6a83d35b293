"""Discovering images and their labels in directories, archives and manifests."""
