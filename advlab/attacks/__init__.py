"""One file for each family of attacks. `contract` holds what they all promise."""
