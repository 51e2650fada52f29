"""The program between the layers and all that runs them: buffers, steps, and the rules that they keep."""
