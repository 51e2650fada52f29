"""Quantized layers: what a spec says of their integers, and the steps that the kinds share."""
