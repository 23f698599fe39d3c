"""Our own tuned searches, named by their goal: `strongest`, `minimal` and `transferable`."""
