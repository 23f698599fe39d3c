"""One module for each family of attacks, each with a list `CASES`."""
