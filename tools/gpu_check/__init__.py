"""The stages behind scripts/gpu-check."""
