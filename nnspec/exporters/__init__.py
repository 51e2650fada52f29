"""Networks as files for other tools to run."""
