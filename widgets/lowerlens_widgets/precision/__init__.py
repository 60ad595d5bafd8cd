"""The views of a sensitivity, a quantization and a tuning's trials."""
