"""The page in Chromium, used as a person would. The `page` fixture fails a test for any error in the console."""
