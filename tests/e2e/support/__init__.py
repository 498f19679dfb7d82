"""What the end-to-end tests and scripts/gpu-check share. Nothing here imports pytest."""
