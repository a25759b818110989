"""Object masks from clicks and boxes."""
