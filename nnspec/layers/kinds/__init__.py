"""One file for each `type` of layer."""
