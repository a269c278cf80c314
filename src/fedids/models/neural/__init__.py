"""Networks, objectives, local training and export. The only importer of PyTorch."""
