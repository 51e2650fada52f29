"""Other tools' networks as specs. Each importer assembles a readable one through `draft.py`."""
