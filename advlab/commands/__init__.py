"""One module for each `advlab` command, each with `main(argv)`."""
