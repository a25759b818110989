"""Which providers exist, which of them work on this machine, and which one a request gets."""
