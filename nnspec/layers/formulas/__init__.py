"""The text of a `formula` layer: `parser` reads it into a `tree`, and `functions` has all that it may call."""
