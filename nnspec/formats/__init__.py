"""Our own files: YAML, JSON and npz."""
