"""The `advlab` command. Each subcommand is imported only when it is used."""

import argparse
from importlib import import_module

from advlab.core.console import run_and_exit

COMMANDS = {
    "run": "run a lecture script (01 to 05) or an extra demo",
    "play": "attack a digit or a review on a page in your browser",
    "report": "regenerate the lecture's numbers, verdicts and pictures",
    "homework": "hand out the homework, check a solution or grade a class",
    "audit": "measure an image classifier's robustness and look for gradient masking",
    "attack": "attack one photo and draw the three-panel picture",
    "text": "attack or test a Hugging Face text classifier",
}


def main() -> None:
    listing = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="advlab",
        usage="advlab COMMAND [options]",
        description=f"Adversarial examples: the lecture's demos and tools.\n\ncommands:\n{listing}",
        epilog="`advlab COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", nargs="?", choices=COMMANDS, help=argparse.SUPPRESS)
    parser.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.command is None:
        run_and_exit(parser.print_help)
    else:
        run_and_exit(lambda: import_module(f"advlab.cli.{args.command}").main(args.rest))
