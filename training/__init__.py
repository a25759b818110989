"""How the built-in models are made. See docs/training.md."""
