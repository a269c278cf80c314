"""A run as an ordinary job of an existing NVIDIA FLARE deployment."""
