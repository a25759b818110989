"""One module of routes for each view of the page."""
