"""What the opened folder holds: its files, what is known of each, and how they group into shots."""
