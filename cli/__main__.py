"""For `python -m catcaller.cli`, which is how torchrun starts the command."""

from .main import main

main()
