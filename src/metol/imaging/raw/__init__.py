"""Raw photos: reading, rendering, and writing as DNG."""
